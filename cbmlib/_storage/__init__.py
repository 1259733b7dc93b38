"""Files that survive a crash: safe writing, saved models and checkpoints."""
