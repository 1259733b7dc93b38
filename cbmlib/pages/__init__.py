"""HTML for explanations, sliders and reports. Users' text is always escaped."""
