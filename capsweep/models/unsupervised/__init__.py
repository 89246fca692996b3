"""Models that learn from images alone; docs/generative.md describes them."""
