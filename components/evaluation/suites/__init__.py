"""Retention suites: public benchmarks that show what a model can still do."""
