"""Stages that read data files."""
