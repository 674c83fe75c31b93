"""What the commands and the running agent say to each other over the control socket."""

import msgspec

from ..settings.node import MachineSource
from ..snapshot import Snapshot


class AgentView(msgspec.Struct, frozen=True):
    """The answer to every request."""

    roots: list[str]
    snapshot: Snapshot


class Release(msgspec.Struct, frozen=True):
    seconds: float


def roots(source: MachineSource) -> list[str]:
    return [str(path.absolute()) for path in (source.sysfs_root, source.procfs_root, source.kernel_log)]
