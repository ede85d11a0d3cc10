"""Cortex (arXiv 2610.20399): consolidating context into FFN writes."""
