"""`fit`, the one training loop, and the papers' presets."""
