"""A study of one dataset, and the folder that holds its run."""
