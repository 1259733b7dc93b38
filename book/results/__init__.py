"""The tables of results. They are installed with cbmlib, for the chapters to draw from."""
