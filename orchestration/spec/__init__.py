"""From a YAML file and overrides to a checked description of one trial."""
