"""Data readers, models, editors and metrics, usable from a notebook."""
