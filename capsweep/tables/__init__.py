"""Seed-averaged tables, made from run records alone."""
