"""The database file. While it cannot be used, the history goes on in memory, and is merged back later."""

import contextlib
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from sqlite3 import Connection
from typing import TypeVar

import msgspec

from ...collectors.common.errors import CollectorError
from . import tables
from .records import Record

NODE_FILE, CLUSTER_FILE = "history.db", "cluster-history.db"  # the two services may share a folder
_BUSY_TIMEOUT = 5.0
_CACHE_KIB = 256  # the kernel's page cache does the rest

_T = TypeVar("_T")
_TROUBLE = sqlite3.Error, msgspec.DecodeError, UnicodeDecodeError, OSError
_log = logging.getLogger(__name__)


class _DamagedError(sqlite3.DatabaseError):
    pass


class Store:
    """For one thread at a time. It starts in memory, and `save` takes it to the file."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.problem = ""  # why the file is not being written
        self.generation = 0  # rises whenever the content may have been exchanged
        self._on_disk: os.stat_result | None = None  # of the file, while `_db` is that
        self._unsaved_after = ""  # the cursor at which memory parted from the file
        self._db = self._in_memory()

    def run(self, work: Callable[[Connection], _T], *, writes: bool = False) -> _T:
        """As one transaction."""
        if self._on_disk:
            try:
                return _transaction(self._db, work, writes)
            except _TROUBLE as error:
                self._leave_disk(error)
        return _transaction(self._db, work, writes)

    def follow(self, writable: bool) -> None:
        """Lets go of a file that is no longer ours. One that has been removed is made again, whole."""
        if self._on_disk and self.path:
            removed = not _is_same_file(self.path, self._on_disk)
            if removed or not writable:
                with contextlib.suppress(*_TROUBLE):  # the next use meets it too
                    self._copy_to_memory(self._db)
                    self._on_disk, self._unsaved_after = None, "" if removed else self._unsaved_after
        if writable and not self.problem:
            self.save()

    def save(self) -> bool:
        """Tries to go back to the file, and adds to it what has been recorded meanwhile."""
        if self._on_disk or not self.path:
            return bool(self._on_disk)
        try:
            try:
                disk = self._merged(self.path)
            except _TROUBLE as error:
                if not _is_damage(error):
                    raise
                self._set_aside(self.path, error)
                disk = self._merged(self.path)
            file = self.path.stat()
        except _TROUBLE as error:
            self._complain(error)
            return False
        if self.problem:
            _log.info("%s is being written again", self.path)
        self._db.close()
        self._db, self._on_disk, self.problem = disk, file, ""
        self.generation += 1
        return True

    def load_copy(self) -> None:
        """Memory starts as a copy of the file, if that can be read."""
        with contextlib.suppress(*_TROUBLE):
            if self.path:
                with contextlib.closing(_connect(self.path, "rw")) as disk:
                    if _transaction(disk, _check, writes=False):
                        self._copy_to_memory(disk)

    def has_unsaved(self) -> bool:
        return bool(tables.page(self._db, self._unsaved_after).all)

    def close(self) -> None:
        self._db.close()

    def _copy_to_memory(self, disk: Connection) -> None:
        disk.backup(copy := _connect(None, "memory"))
        self._db.close()
        self._db, self._unsaved_after = copy, tables.head(copy)

    def _in_memory(self) -> Connection:
        db = _connect(None, "memory")
        _transaction(db, tables.create, writes=True)
        return db

    def _merged(self, path: Path) -> Connection:
        def merge(disk: Connection) -> None:
            if not _check(disk):
                tables.create(disk)
            cursor, more = self._unsaved_after, True
            while more:
                page = tables.page(self._db, cursor)
                tables.write(disk, page.all)
                cursor, more = page.cursor, page.more

        path.parent.mkdir(parents=True, exist_ok=True)
        disk = _connect(path, "rwc")
        try:
            _transaction(disk, merge, writes=True)
        except BaseException:
            disk.close()
            raise
        return disk

    def _leave_disk(self, error: Exception) -> None:
        self._db.close()
        self._db, self._on_disk, self._unsaved_after = self._in_memory(), None, ""
        self.generation += 1
        if _is_damage(error) and self.path:
            with contextlib.suppress(OSError):
                self._set_aside(self.path, error)
                self.save()
                return
        else:
            self.load_copy()
        self._complain(error)

    def _complain(self, error: Exception) -> None:
        if not self.problem:
            _log.warning("cannot use %s: %s; keeping the history in memory meanwhile", self.path, error)
        self.problem = str(error)

    def _set_aside(self, path: Path, cause: Exception) -> None:
        aside = path.rename(path.with_name(f"{path.name}.damaged-{time.time_ns()}"))
        with contextlib.suppress(FileNotFoundError):  # it would be played back into the next database
            Path(f"{path}-journal").rename(f"{aside}-journal")
        self._unsaved_after = ""
        _log.warning("%s is damaged: %s; kept as %s", path, cause, aside.name)


def read(path: Path, work: Callable[[Connection], _T]) -> _T | None:
    """For a command, which may lack the right to write. None if nothing has been recorded there."""
    try:
        if not path.exists():
            return None
        with contextlib.closing(_connect(path, "rw")) as db:
            return _transaction(db, lambda db: work(db) if _has_tables(db) else None, writes=False)
    except _TROUBLE as error:
        raise CollectorError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def write(path: Path, records: Iterable[Record]) -> None:
    """For a command, when no agent runs."""
    with contextlib.closing(Store(path)) as store:
        store.run(lambda db: tables.write(db, records), writes=True)
        if not store.save():
            raise CollectorError(f"cannot write {path}: {store.problem}")


def _connect(path: Path | None, mode: str) -> Connection:
    """In mode `rw`, SQLite opens a file that is write-protected for reading."""
    name = f"{path.absolute().as_uri()}?mode={mode}" if path else ":memory:"
    db = sqlite3.connect(name, _BUSY_TIMEOUT, isolation_level=None, check_same_thread=False, uri=True)
    db.execute("PRAGMA foreign_keys = ON")
    db.execute("PRAGMA temp_store = MEMORY")  # a container may have no folder for temporary files
    return db


def _is_same_file(path: Path, file: os.stat_result) -> bool:
    try:
        return os.path.samestat(path.stat(), file)
    except OSError:
        return False


def _transaction(db: Connection, work: Callable[[Connection], _T], writes: bool) -> _T:
    db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
    with db:
        return work(db)


def _has_tables(db: Connection) -> bool:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > tables.VERSION:
        raise sqlite3.NotSupportedError(f"it has version {version}, and this release reads {tables.VERSION}")
    return bool(version)


def _check(db: Connection) -> bool:
    db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
    has_tables = _has_tables(db)
    if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise _DamagedError(verdict.splitlines()[-1])
    return has_tables


def _is_damage(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or isinstance(
        error, _DamagedError | msgspec.DecodeError | UnicodeDecodeError
    )
