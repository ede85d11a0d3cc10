"""Ready-made specs and their small data files."""
