"""Loading, prompting and running language models."""
