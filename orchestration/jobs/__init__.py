"""Runs that are handed to a cluster through the Ray Jobs API."""
