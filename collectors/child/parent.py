"""The inside of a worker process, which makes calls that may never return. See `supervisor`.

Requests come on standard input and answers leave on standard output, one JSON document a line.
The main thread only waits and hands out work, so the worker can always answer and always exit.
"""

import contextlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Generic, NoReturn, TypeVar

import msgspec

from ..common.errors import InputError
from .device_thread import start_thread

Request = TypeVar("Request")
Reply = TypeVar("Reply")
Notice = TypeVar("Notice")

_CLEAN_UP_SECONDS = 0.8


class WorkerMessage(msgspec.Struct, Generic[Reply, Notice], omit_defaults=True):
    """The reply to the one request that is open, or a notice that nobody asked for."""

    reply: Reply | None = None
    notice: Notice | None = None


class Parent:
    """The worker's connection to the agent. Make it before loading anything that might print."""

    def __init__(self) -> None:
        self._requests = os.fdopen(os.dup(0), "rb")
        self._answers = os.fdopen(os.dup(1), "wb")
        self._sending = threading.Lock()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def notify(self, notice: object) -> None:
        """Send a notice, from any thread."""
        self._send(WorkerMessage(notice=notice))

    def serve(
        self,
        request_type: type[Request],
        answer: Callable[[Request], object],
        clean_up: Callable[[], None],
    ) -> NoReturn:
        """Answer requests until the agent closes the pipe, dies or sends SIGTERM; then end the process."""
        status = 0
        try:
            signal.signal(signal.SIGTERM, _exit)
            decode = msgspec.json.Decoder(request_type).decode
            for line in self._requests:
                self._send(WorkerMessage(reply=answer(decode(line))))
        except SystemExit:
            pass
        except InputError as error:
            print(error, file=sys.stderr, flush=True)
            status = 1
        except Exception:
            traceback.print_exc()
            status = 1
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            start_thread(clean_up).join(_CLEAN_UP_SECONDS)
            os._exit(status)  # a library's exit handlers would wait for a stuck driver

    def _send(self, message: WorkerMessage[object, object]) -> None:
        # The first newline ends whatever was printed before this object took the pipe over.
        line = b"\n%b\n" % msgspec.json.encode(message)
        with self._sending, contextlib.suppress(BrokenPipeError):
            self._answers.write(line)
            self._answers.flush()


def _exit(*_: object) -> None:
    raise SystemExit
