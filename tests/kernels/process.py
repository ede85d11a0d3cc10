"""The far side of the Triton processes. It must not import Triton, nor torch, which may."""

import os
import pickle


def set_environment(environment):
    os.environ.update(environment)


def call_pickled(request):
    # Plain pickle copies tensors, where multiprocessing would move them to shared memory.
    function, arguments, keywords = pickle.loads(request)
    return pickle.dumps(function(*arguments, **keywords))
