"""The process that holds libdcgm open for the agent. It imports little, and no asyncio."""

import argparse
from collections.abc import Sequence

from ..child.parent import Parent
from ..common.errors import InputError
from .address import parse_address
from .protocol import DcgmRequest
from .session import DcgmSession


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Started by railwatch, and of no use by itself.")
    parser.add_argument("--address", required=True, help="HOST:PORT, unix:PATH or embedded")
    parser.add_argument("--library", metavar="PATH", help="load this in place of libdcgm.so.4 or .3")
    options = parser.parse_args(argv)
    try:
        address = parse_address(options.address)
    except InputError as error:
        raise SystemExit(str(error)) from None
    parent = Parent()
    session = DcgmSession(address, options.library, parent.notify)
    parent.serve(DcgmRequest, session.read, session.close)


if __name__ == "__main__":
    main()
