"""Models that learn from images alone; docs/methods.md describes them."""
