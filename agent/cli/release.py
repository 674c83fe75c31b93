import click

from ...collectors.common.errors import InputError
from ..node.control_messages import Release
from ..settings.node import MachineSource, Settings
from ..settings.values import duration_from
from .options import with_settings
from .running_agent import tell_agent


@click.command("release")
@click.option(
    "--for",
    "length",
    metavar="DURATION",
    default="30m",
    show_default=True,
    help="Attach again after this long.",
)
@with_settings(MachineSource, only=("state_dir",))
def command(settings: Settings, length: str) -> None:
    """Detach the agent from the GPUs, so that they can be reset.

    The command returns once the agent has closed the GPUs. The agent still monitors the rest of the node.
    """
    try:
        seconds = duration_from("1s")(length)
    except ValueError as error:
        raise InputError(f"--for: {length!r} is not valid: {error}") from None
    tell_agent(settings, "release", Release(seconds))
    click.echo(f"released the GPUs for {length}, or until `railwatch attach`", err=True)
