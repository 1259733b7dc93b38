"""Ask an expert: which images to label, and the pages for labelling and review."""
