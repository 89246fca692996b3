"""Scoring a model, predicting with it, and looking inside it."""
