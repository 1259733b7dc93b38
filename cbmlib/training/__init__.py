"""`fit`, and what it needs: checked arguments, presets, the loop, checkpoints and augmentation."""
