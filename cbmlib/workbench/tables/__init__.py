"""Read and write users' spreadsheets."""
