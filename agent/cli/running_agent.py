"""Asking the agent that runs on this node, through its control socket."""

import http.client
import socket
from typing import TypeVar

import msgspec

from ...collectors.common.errors import CollectorError
from ..node import state_folder
from ..node.control_messages import AgentView
from ..settings.node import MachineSource
from ..snapshot import Snapshot
from ..web.answers import cause_of_refusal, decode_json

_ASKING_TIMEOUT, _TELLING_TIMEOUT = 10.0, 60.0
_MAX_BYTES = 128 << 20

_T = TypeVar("_T")


class NoAgentError(CollectorError):
    pass


def ask_agent(source: MachineSource, subject: str, answer: type[_T]) -> _T:
    """For what it knows already, so the wait is short."""
    return _exchange(source, "GET", subject, None, answer, _ASKING_TIMEOUT)


def tell_agent(source: MachineSource, action: str, request: object = None) -> Snapshot:
    """Returns how the node stands afterwards."""
    return _exchange(source, "POST", action, request, AgentView, _TELLING_TIMEOUT).snapshot


def _exchange(
    source: MachineSource, method: str, route: str, request: object, answer: type[_T], timeout: float
) -> _T:
    folder = state_folder.locate(source)
    if folder is None:
        raise NoAgentError("no agent is running here; name its folder with --state-dir")
    path = folder / state_folder.SOCKET_NAME
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    try:
        connection.sock.settimeout(timeout)
        with state_folder.socket_address(folder) as address:
            connection.sock.connect(address)
        connection.request(method, f"/control/{route}", msgspec.json.encode(request))
        response = connection.getresponse()
        content = response.read(_MAX_BYTES)
        if response.status != http.HTTPStatus.OK:
            cause = cause_of_refusal(content)
            raise CollectorError(cause or f"the agent at {path} answered with status {response.status}")
        return decode_json(content, answer)
    except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
        raise NoAgentError(f"no agent is listening at {path}; is its --state-dir another?") from None
    except PermissionError:
        raise NoAgentError(f"only the agent's own user and root may open {path}") from None
    except (OSError, http.client.HTTPException, ValueError) as error:
        raise CollectorError(f"the agent at {path} gave no usable answer: {error}") from None
    finally:
        connection.close()
