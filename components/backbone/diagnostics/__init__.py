"""Measurements of residual schemes, from arXiv 2611.05984."""
