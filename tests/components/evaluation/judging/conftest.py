from tests.components.evaluation.judging.server import server

__all__ = ["server"]
