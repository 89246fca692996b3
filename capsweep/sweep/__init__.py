"""Deciding which runs a study needs, and having Ray carry them out."""
