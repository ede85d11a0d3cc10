"""`node`."""

import os
import signal
import sys
import time


def serve(address: str | None, host: str | None, cpus: int | None) -> None:
    """Scripts wait for the one line on stdout, so Ray's remarks go to stderr."""
    os.environ["RAY_AUTH_MODE"] = "token"  # Ray reads it when it is imported
    from retentia.orchestration.execution.connection import running_node

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):  # the last is sweep.sbatch's
        signal.signal(number, lambda *_: sys.exit(0))
    with os.fdopen(os.dup(1), "w") as out:
        os.dup2(2, 1)
        with running_node(address, host, cpus) as node:
            print(node.address, file=out, flush=True)
            while not (dead := node.dead_processes()):
                time.sleep(1)
            raise OSError(f"Ray's {dead[0][0]} has ended. See {node.get_logs_dir_path()}.")
