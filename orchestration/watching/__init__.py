"""Finds out what an attempt reads beyond its key."""
