"""Sending code, a study and the files that it names to a cluster's head."""
