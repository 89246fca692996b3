"""Locks that also hold between the nodes that share a disk."""
