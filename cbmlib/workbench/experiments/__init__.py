"""Sweeps: grids of runs, and the tables of their results."""

from cbmlib.workbench.experiments.sweeps import SweepResult, sweep

__all__ = ["SweepResult", "sweep"]
