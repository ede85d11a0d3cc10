"""Running steps on Ray: the driver's side and the worker's."""
