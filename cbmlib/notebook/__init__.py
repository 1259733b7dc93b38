"""What the book's chapters draw and slide: figures, diagrams and explorers."""
