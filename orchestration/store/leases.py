"""Keeps two runs from computing one key at once.

A lease is an empty blob `keys/<key>/<run>.lease`. It is live for as long as that run's heartbeat
is, so nothing has to renew it. It only saves work: which output wins is the manifest's business.
"""

from retentia.orchestration.store.runs import Runs

_SUFFIX = ".lease"


class Leases:
    def __init__(self, runs: Runs, run_id: str) -> None:
        self._runs = runs
        self._storage = runs.storage
        self._run_id = run_id
        self._held: set[str] = set()

    def acquire(self, key: str) -> bool:
        """Write, then look. Of two at the same moment both may step back, but never both go on."""
        if key in self._held or self._is_taken(key):
            return False
        self._storage.write(self._name(key), b"", wait=False)
        if self._is_taken(key):
            self._storage.remove(self._name(key))
            return False
        self._held.add(key)
        return True

    def release(self, key: str) -> None:
        if key in self._held:
            self._storage.remove(self._name(key))
            self._held.remove(key)

    def _is_taken(self, key: str) -> bool:
        names = [name for name in self._storage.list(f"keys/{key}") if name.endswith(_SUFFIX)]
        holders = {name.removesuffix(_SUFFIX) for name in names} - {self._run_id}
        return any(map(self._runs.is_alive, holders))

    def _name(self, key: str) -> str:
        return f"keys/{key}/{self._run_id}{_SUFFIX}"
