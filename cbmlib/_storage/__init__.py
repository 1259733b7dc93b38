"""Files that survive a crash: safe writing, the guard on outputs, saved models and migrations."""
