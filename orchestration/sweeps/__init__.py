"""Which trials a run has: one, a grid, or a search."""
