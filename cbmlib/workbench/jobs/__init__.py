"""Carry out the runs of a sweep, or the folds of a study, on the workers of a cluster."""
