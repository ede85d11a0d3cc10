"""Writes a model as a folder that needs only Transformers, or PEFT."""
