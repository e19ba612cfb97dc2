"""Catalogues, folders and simulated surveys as one kind of source."""
