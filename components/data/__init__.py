"""Records and the readers of the files that hold them. Nothing here imports torch."""
