"""Files that survive a crash: safe writing, and the format of a saved model."""
