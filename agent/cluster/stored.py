"""The cluster service's state file: what its agents and scans cannot tell it again after a restart.

A field may be added within a version if it has a default. Anything else needs a new version.
"""

import contextlib
import fcntl
import logging
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ..common.saved_state import FileFormat, SavedState, decode_versioned
from ..health.engine.records import ActiveFinding
from ..health.jobs.monitor import StoredJobFinding
from ..topology.cluster.tracker import Baseline
from .maintenance import StoredMaintenance

VERSION = 1

_log = logging.getLogger(__name__)


class StoredCluster(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    baseline: Baseline = Baseline()
    active: tuple[ActiveFinding, ...] = ()
    jobs: tuple[StoredJobFinding, ...] = ()
    hosts: dict[str, str] = {}  # the URL of each host's agent
    maintenance: StoredMaintenance = StoredMaintenance()


NOTHING_STORED = StoredCluster()


def decode(data: bytes) -> StoredCluster:
    return decode_versioned(data, VERSION, lambda text, _: msgspec.json.decode(text, type=StoredCluster))


_FORMAT = FileFormat("cluster-state.json", 256 << 20, NOTHING_STORED, msgspec.json.encode, decode)


class ClusterStateFile(SavedState[StoredCluster]):
    """Only the replica that holds the lock writes. Another reads the file, and waits for the lock."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, _FORMAT)
        self._lock = contextlib.ExitStack()
        self._locked = self._warned = False

    def load(self) -> StoredCluster:
        self.writable = self._take_lock()
        return super().load()

    def save(self, stored: StoredCluster) -> None:
        if not self._locked and self._take_lock():
            self.load()  # the last holder may have left a later release's file
        super().save(stored)

    async def close(self) -> None:
        await self.flush()
        self._lock.close()

    def _take_lock(self) -> bool:
        if not self._locked:
            try:
                self._lock.enter_context(_locked(self.folder))
                self._locked = True
            except OSError as error:
                reason = (
                    "another replica is using it" if isinstance(error, BlockingIOError) else error.strerror
                )
                if not self._warned:
                    _log.warning("not saving state until %s can be locked: %s", self.folder, reason)
                self._warned = True
        return self._locked


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """A file is locked, since an agent that shares the directory locks the directory itself."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "cluster-state.lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
