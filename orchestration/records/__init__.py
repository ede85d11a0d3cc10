"""DuckDB and MLflow, both kept as replays of the store's events."""
