"""HTML for explanations and sliders. Users' text is always escaped."""
