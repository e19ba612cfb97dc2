"""The resumable map over galaxies, on cores or a Dask cluster, and progress bars."""
