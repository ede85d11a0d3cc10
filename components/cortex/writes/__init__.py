"""The trainable changes to an FFN, one a module."""
