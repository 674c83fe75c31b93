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
    help="Replace serial numbers, UUIDs, GUIDs and names with placeholders.",
)
@with_settings(MachineSource)
def command(settings: Settings, file: Path, blank: bool) -> None:
    """Save this node's raw hardware readings, for a bug report.

    Pass the file to --replay of any command that reads a node. If FILE ends in .gz, it is compressed.
    """
    import asyncio

    from ..node.capture.document import write_capture
    from ..node.capture.privacy import blanked
    from ..node.capture.record import record
    from ..node.hardware import open_hardware

    if settings.replay:
        raise InputError("--replay cannot be used with capture: its file is already a capture")
    with open_hardware(settings) as hardware:
        capture, snapshot = asyncio.run(record(hardware))
    write_capture(file, blanked(capture) if blank else capture)
    found = f"{len(snapshot.graph.gpus)} GPUs and {len(snapshot.graph.adapters)} adapters"
    note = "; serial numbers and names are blanked" if blank else "; it contains serial numbers and names"
    click.echo(plain(f"wrote {file} with {found}{note}"), err=True)
