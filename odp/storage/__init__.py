"""Local and remote files, temporary directories and the cache."""
