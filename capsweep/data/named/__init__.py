"""Loaders of the named sets. Each takes the data root and returns an `ImageSet`."""
