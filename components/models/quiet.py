"""Keeps the progress bars and advice of Transformers and its hub client out of a stage's output."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import logging as hub_logging
from transformers import logging


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Errors still show, and the earlier settings come back afterwards."""
    bars = logging.is_progress_bar_enabled()
    verbosity, hub_verbosity = logging.get_verbosity(), hub_logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    hub_logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        hub_logging.set_verbosity(hub_verbosity)
        if bars:
            logging.enable_progress_bar()
