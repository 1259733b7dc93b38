"""Sweeps: grids of runs, the tables of their results, and the Dask cluster."""

from cbmlib.experiments.sweeps import SweepResult, sweep

__all__ = ["SweepResult", "sweep"]
