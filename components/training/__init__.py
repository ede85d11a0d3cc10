"""Lightning, set up to run inside a stage."""
