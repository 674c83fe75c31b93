from pathlib import Path

import click

from ...collectors.common.errors import InputError
from ..settings.node import MachineSource, Settings
from .options import with_settings
from .terminal import plain


@click.command("capture")
@click.argument("file", type=Path)
@click.option(
    "--blank/--no-blank",
    default=True,
    show_default=True,
    help="Replace serial numbers, UUIDs, GUIDs and names with stand-ins.",
)
@with_settings(MachineSource)
def command(settings: Settings, file: Path, blank: bool) -> None:
    """Record what the hardware answers, for a bug report or a test.

    Any command that reads a node takes the file with --replay. A name that ends in .gz is compressed.
    """
    import asyncio

    from ..node.capture.document import write_capture
    from ..node.capture.privacy import blanked
    from ..node.capture.record import record
    from ..node.hardware import open_hardware

    if settings.replay:
        raise InputError("a replay cannot be captured again: it is a capture already")
    with open_hardware(settings) as hardware:
        capture, snapshot = asyncio.run(record(hardware))
    write_capture(file, blanked(capture) if blank else capture)
    found = f"{len(snapshot.graph.gpus)} GPUs and {len(snapshot.graph.adapters)} adapters"
    note = "; serial numbers and names are blanked" if blank else "; it holds serial numbers and names"
    click.echo(plain(f"wrote {file} with {found}{note}"), err=True)
