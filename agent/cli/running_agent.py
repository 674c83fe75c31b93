"""Asking the agent that runs on this node, through its control socket."""

import contextlib
import socket
from http import HTTPStatus
from typing import TypeVar

import msgspec

from ...collectors.common.errors import CollectorError, InputError
from ..common.http import ClientConfig, InvalidResponseError, UnreachableError, decode_json, request
from ..health.admin import AdminRequest, Results
from ..node import state_folder
from ..node.control_messages import AgentView
from ..settings.node import MachineSource
from ..snapshot import Snapshot

_QUERY_TIMEOUT, _ACTION_TIMEOUT = 10.0, 60.0

_T = TypeVar("_T")


class NoAgentError(CollectorError):
    pass


def ask_agent(source: MachineSource, subject: str, answer: type[_T]) -> _T:
    """For what it knows already, so the wait is short."""
    return _exchange(source, "GET", f"/control/{subject}", None, answer, _QUERY_TIMEOUT)


def tell_agent(source: MachineSource, action: str, message: object = None) -> Snapshot:
    """Returns the node's snapshot after the action."""
    return _exchange(source, "POST", f"/control/{action}", message, AgentView, _ACTION_TIMEOUT).snapshot


def change_agent(source: MachineSource, change: AdminRequest) -> Results:
    return _exchange(source, "POST", change.path, change, Results, _ACTION_TIMEOUT)


def _exchange(
    source: MachineSource, method: str, route: str, message: object, answer: type[_T], timeout: float
) -> _T:
    folder = state_folder.locate(source)
    if folder is None:
        raise NoAgentError("no agent is running here; give its directory with --state-dir")
    path = folder / state_folder.SOCKET_NAME
    url, body = f"http://localhost{route}", msgspec.json.encode(message)
    try:
        with (
            state_folder.socket_address(folder) as address,
            contextlib.closing(socket.socket(socket.AF_UNIX)) as control,
        ):
            control.settimeout(timeout)
            control.connect(address)
            response = request(method, url, body, timeout, ClientConfig(), control)
        if response.status == HTTPStatus.BAD_REQUEST:
            raise InputError(response.cause)
        if response.status == HTTPStatus.NOT_FOUND:
            raise CollectorError(f"the agent at {path} runs an earlier release; restart it")
        if response.status != HTTPStatus.OK:
            raise CollectorError(
                response.cause or f"the agent at {path} answered with status {response.status}"
            )
        return decode_json(response.body, answer)
    except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
        raise NoAgentError(f"no agent is listening at {path}; check --state-dir") from None
    except PermissionError:
        raise NoAgentError(f"only the agent's own user and root may open {path}") from None
    except (OSError, UnreachableError, InvalidResponseError, ValueError) as error:
        raise CollectorError(f"the agent at {path} gave no usable answer: {error}") from None
