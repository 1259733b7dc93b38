"""Guard against images that a model was trained on, or that are unlike any of those."""
