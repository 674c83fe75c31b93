"""This node's history, for a command: the file is read directly, whether or not an agent runs."""

import time
from pathlib import Path

from ...collectors.common.errors import CollectorError, InputError
from ..health.verification import Verification
from ..history import search, store, tables
from ..history.query import HistoryReport, Query
from ..history.records import Records
from ..node import state_folder
from ..settings.node import MachineSource
from .running_agent import NoAgentError, tell_agent


def query(source: MachineSource, wanted: Query) -> HistoryReport:
    """Raises CollectorError where there is no history, since an empty answer would read as a clean one."""
    if not (path := _path(source)):
        raise InputError("this machine has no state directory; name one with --state-dir, or give --cluster")
    if (report := store.read(path, lambda db: search.answer(db, wanted, time.time()))) is None:
        raise CollectorError(f"{path.parent} has no history; give the agent's --state-dir, or --cluster")
    return report


def past_verifications(source: MachineSource, limit: int) -> list[Verification]:
    """Newest first."""
    path = _path(source)
    newest = "1 ORDER BY time DESC LIMIT ?", [limit]
    return (store.read(path, lambda db: tables.verifications(db, *newest)) if path else None) or []


def record(source: MachineSource, result: Verification) -> None:
    """Through the agent if one runs, so that the cluster service hears of it. Raises CollectorError."""
    try:
        tell_agent(source, "history", Records(verifications=(result,)))
    except NoAgentError:
        if not (path := _path(source)):
            raise CollectorError("this machine has no state directory; name one with --state-dir") from None
        store.write(path, [result])


def _path(source: MachineSource) -> Path | None:
    folder = state_folder.locate(source)
    return folder / store.NODE_FILE if folder else None
