"""The top-K distillation loss, fused with the output projection."""
