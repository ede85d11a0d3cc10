"""The stages of Cortex."""
