"""The process that holds NVML open for the agent. It imports little, and no asyncio."""

import getopt
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from ..child.parent import Parent
from ..common.errors import InputError
from .gateway import Gateway
from .protocol import NvmlRequest
from .repeats import Repeats
from .session import NvmlSession

_OPTIONS = [
    "library=",  # load this in place of libnvidia-ml.so.1
    "dev=",  # where the device files are
    "record=",  # write the driver's answers to this file
    "replay=",  # take the answers from this file
    "deadline=",  # seconds until a sample is late
    "hang-timeout=",  # seconds until a call has hung
    "lock-file=",  # a descriptor that all of an agent's workers share
]


def main(arguments: Sequence[str]) -> None:
    options = dict(getopt.getopt(list(arguments), "", _OPTIONS)[0])
    parent = Parent()
    try:
        gateway = _gateway(options)
    except InputError as error:
        raise SystemExit(str(error)) from None
    deadline, hang_timeout = float(options["--deadline"]), float(options["--hang-timeout"])
    session = NvmlSession(gateway, parent.notify, deadline, hang_timeout, int(options["--lock-file"]))
    repeats = Repeats()

    def answer(request: NvmlRequest) -> object:
        return repeats.leave_out(session.read(request), request.taken)

    parent.serve(NvmlRequest, answer, session.close)


def import_pynvml() -> ModuleType:
    """Without `ctypes.util`, which it imports and never uses, and which would bring in 1.5 MiB."""
    stand_in = sys.modules["ctypes.util"] = ModuleType("ctypes.util")
    vars(stand_in)["find_library"] = None
    try:
        return importlib.import_module("pynvml")
    finally:
        del sys.modules["ctypes.util"]


def _gateway(options: dict[str, str]) -> Gateway:
    gateway: Gateway
    if replay := options.get("--replay"):
        from .recorder import ReplayGateway
        from .recording import load

        gateway = ReplayGateway(load(Path(replay)))
    else:
        import_pynvml()
        from .live import LiveGateway

        gateway = LiveGateway(options.get("--library"), Path(options.get("--dev", "/dev")))
    if record := options.get("--record"):
        from .recorder import RecordingGateway

        gateway = RecordingGateway(gateway, Path(record))
    return gateway


if __name__ == "__main__":
    main(sys.argv[1:])
