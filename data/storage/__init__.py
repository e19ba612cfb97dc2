"""Files that appear whole, versioned stores, the cache and the work folder."""
