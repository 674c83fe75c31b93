"""Inside the worker: connects to the engine, reads against the deadline, and connects again."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable

from ..child.device_thread import DeviceThread
from ..common.errors import CollectorError
from .address import EngineAddress
from .connection import EngineConnection
from .library import DcgmLibrary, DisconnectedError, MismatchError, UnusableError
from .protocol import DcgmReport, DcgmRequest, Failure, Sample, XidUpdate
from .reader import Reader, SessionState

_SHORTEST_PERIOD = 0.1  # profiling needs its samples this far apart


class DcgmSession:
    def __init__(
        self, address: EngineAddress, library: str | None, notify: Callable[[XidUpdate], None]
    ) -> None:
        self._address, self._path, self._notify = address, library, notify
        self._thread: DeviceThread[DcgmReport] = DeviceThread(lambda: notify(XidUpdate()))
        self._calling = threading.Lock()
        self._library: DcgmLibrary | None = None
        self._reader: Reader | None = None
        self._state = SessionState()
        self._where = (
            "the embedded host engine" if address.embedded else f"the host engine at {address.target}"
        )

    def read(self, request: DcgmRequest) -> DcgmReport:
        """A frozen engine holds a call for a minute, whatever timeout the connection was given."""
        self._thread.start(functools.partial(self._attempt, request))
        try:
            return self._thread.finish(max(request.answer_by, time.monotonic() + request.deadline / 2))
        except TimeoutError:
            return DcgmReport(failure=Failure(f"{self._where} does not answer", silent=True))

    def close(self) -> None:
        with self._calling:
            self._disconnect()
            if self._library:
                with contextlib.suppress(CollectorError):
                    self._library.call("dcgmShutdown")

    def _attempt(self, request: DcgmRequest) -> DcgmReport:
        with self._calling:
            try:
                return DcgmReport(self._sample(request))
            except UnusableError as error:
                major = error.major if isinstance(error, MismatchError) and not self._path else None
                return DcgmReport(failure=Failure(str(error), final=True, major=major))
            except CollectorError as error:
                self._disconnect()
                # An embedded engine starts once in a process, and holds the GPUs even if it is of no use.
                return DcgmReport(
                    failure=Failure(f"cannot read {self._where}: {error}", final=self._address.embedded)
                )

    def _sample(self, request: DcgmRequest) -> Sample:
        if self._reader:
            try:
                return self._reader.read(request.now, request.nvml_lacks)
            except DisconnectedError:
                if self._address.embedded:
                    raise
                self._disconnect()  # it may have been restarted since the last read, and be back already
        self._library = self._library or DcgmLibrary(self._path, request.major)
        # Connecting to a socket that is not there takes the whole timeout.
        connection = EngineConnection(self._library, self._address, timeout=request.deadline / 4)
        self._reader = Reader(
            connection,
            request.extra_fields,
            max(request.interval, _SHORTEST_PERIOD),
            self._state,
            lambda xids: self._notify(XidUpdate(tuple(xids))),
        )
        return self._reader.read(request.now, request.nvml_lacks)

    def _disconnect(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()
