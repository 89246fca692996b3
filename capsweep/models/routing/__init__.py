"""Capsule layers, one module for each routing method."""
