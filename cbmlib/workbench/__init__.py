"""From a spreadsheet to a study. Training, explaining and the sliders need none of it."""
