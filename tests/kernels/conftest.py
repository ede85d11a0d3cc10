"""Processes in which Triton interprets, or compiles, whatever this one has imported.

Triton reads TRITON_INTERPRET when it is first imported, so one process cannot do both.
"""

import multiprocessing
import pickle
import site
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.kernels.process import call_pickled, set_environment


def _triton_process(**environment):
    if find_spec("triton") is None:
        pytest.skip("Triton is not installed")
    spawn = multiprocessing.get_context("spawn")
    repository = str(Path(__file__).parents[2])  # where `tests` is imported from
    with ProcessPoolExecutor(1, spawn, site.addsitedir, (repository,)) as pool:
        pool.submit(set_environment, environment).result()

        def call(function, *arguments, **keywords):
            request = pickle.dumps((function, arguments, keywords))
            return pickle.loads(pool.submit(call_pickled, request).result())

        yield call


@pytest.fixture(scope="session")
def in_interpreter():
    """Calls a function in a process where Triton kernels are interpreted on the CPU."""
    yield from _triton_process(TRITON_INTERPRET="1")


@pytest.fixture(scope="session")
def in_compiler():
    """Calls a function in a process where Triton kernels are compiled."""
    yield from _triton_process(TRITON_INTERPRET="0")
