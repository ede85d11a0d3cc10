"""What the dispatchers of all kernels share."""
