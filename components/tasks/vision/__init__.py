"""Image classification, on which optimizers are compared."""
