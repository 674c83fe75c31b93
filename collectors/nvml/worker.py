"""The process that holds NVML open for the agent. It imports little, and no asyncio."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ..child.parent import Parent
from ..common.errors import InputError
from .gateway import Gateway
from .protocol import NvmlRequest
from .repeats import Repeats
from .session import NvmlSession


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Started by railwatch, and of no use by itself.")
    parser.add_argument("--library", metavar="PATH", help="load this in place of libnvidia-ml.so.1")
    parser.add_argument("--dev", metavar="DIR", type=Path, default="/dev", help="where the device files are")
    parser.add_argument("--record", metavar="FILE", type=Path, help="write the driver's answers here")
    parser.add_argument("--replay", metavar="FILE", type=Path, help="take the answers from here")
    parser.add_argument("--deadline", type=float, required=True, help="seconds until a sample is late")
    parser.add_argument("--hang-timeout", type=float, required=True, help="seconds until a call has hung")
    parser.add_argument("--lock-file", metavar="FD", type=int, required=True, help="shared by all workers")
    options = parser.parse_args(argv)
    parent = Parent()
    try:
        gateway = _gateway(options.library, options.dev, options.record, options.replay)
    except InputError as error:
        raise SystemExit(str(error)) from None
    session = NvmlSession(gateway, parent.notify, options.deadline, options.hang_timeout, options.lock_file)
    repeats = Repeats()

    def answer(request: NvmlRequest) -> object:
        return repeats.leave_out(session.read(request), request.taken)

    parent.serve(NvmlRequest, answer, session.close)


def _gateway(library: str | None, dev: Path, record: Path | None, replay: Path | None) -> Gateway:
    gateway: Gateway
    if replay:
        from .recorder import ReplayGateway
        from .recording import load

        gateway = ReplayGateway(load(replay))
    else:
        from .live import LiveGateway

        gateway = LiveGateway(library, dev)
    if record:
        from .recorder import RecordingGateway

        gateway = RecordingGateway(gateway, record)
    return gateway


if __name__ == "__main__":
    main()
