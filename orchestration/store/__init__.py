"""The source of truth: outputs, their manifests, and the events of every run."""
