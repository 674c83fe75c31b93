"""NCCL RAS replies, from files or from the job. A query can crash a job, so there are at most three."""

import os
import socket
import time
from pathlib import Path

from ....collectors.common.errors import CollectorError, InputError
from ...common.files import errors_in
from ...health.job_records.ras_diagnosis import is_settled
from ...health.job_records.ras_reply import MAX_BYTES, Reply, read_reply
from ...settings import values
from ..terminal import echo_error, read_input

INTERVAL = 10.0  # between two replies, in which a working job launches some collective
GREETING_TIMEOUT = 1.0
REPLY_TIMEOUT = 30.0
_GREETINGS = 8


def ras_replies(source: str) -> list[Reply]:
    if source == "-" or os.path.lexists(source) or ":" not in source or "/" in source:
        content, name = read_input(Path(source), MAX_BYTES)
        with errors_in(name):
            return [read_reply(content)]
    try:
        address = values.address(source)
    except ValueError:
        raise InputError(
            f"--ras: {source!r} is neither a file nor an address such as localhost:28028"
        ) from None
    reply = _query(address)
    if not is_settled(reply):
        reply = _query(address)
    if reply.dead or reply.silent or reply.errors:
        return [reply]
    echo_error(f"asking again in {INTERVAL:g} s, to see whether the job makes progress")
    time.sleep(INTERVAL)
    later = _query(address)
    if later.processes != reply.processes or later.ranks != reply.ranks:
        raise CollectorError(f"{address}: two jobs answered; give each its own NCCL_RAS_ADDR")
    return [reply, later]


def _query(address: values.Address) -> Reply:
    try:
        with _greeted(address) as connection, errors_in(str(address)):
            # A release before 2.28.7 refuses the format, and answers in text.
            connection.sendall(b"TIMEOUT 5\nSET FORMAT json\nVERBOSE STATUS\n")
            content, deadline = bytearray(), time.monotonic() + REPLY_TIMEOUT
            while len(content) <= MAX_BYTES:
                connection.settimeout(max(0.001, deadline - time.monotonic()))
                if not (chunk := connection.recv(1 << 20)):
                    break
                content += chunk
            return read_reply(bytes(content))
    except (OSError, UnicodeError) as error:
        raise CollectorError(f"cannot ask NCCL RAS at {address}: {error}") from None


def _greeted(address: values.Address) -> socket.socket:
    """All of a host's processes share the port, and the kernel may pick one that is stopped."""
    for _ in range(_GREETINGS):
        connection = socket.create_connection((address.host or "localhost", address.port), REPLY_TIMEOUT)
        try:
            connection.settimeout(GREETING_TIMEOUT)
            connection.sendall(b"CLIENT PROTOCOL 2\n")
            with connection.makefile("rb") as stream:
                if not stream.readline(80).startswith(b"SERVER PROTOCOL"):
                    raise ConnectionError("the server there is not NCCL RAS")
        except TimeoutError:
            connection.close()
        except OSError:
            connection.close()
            raise
        else:
            return connection
    raise TimeoutError("no process answers; try another of the job's hosts")
