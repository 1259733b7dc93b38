"""A run: the folder that `cbmlib train` writes, and the other commands read."""
