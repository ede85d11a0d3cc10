"""Stages that yield a model."""
