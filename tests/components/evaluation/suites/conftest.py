from tests.offline import offline_datasets  # noqa: F401
