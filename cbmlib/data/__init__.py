"""Images with their classes and concept labels, and how they are split."""
