import click

from ..settings.node import MachineSource, Settings
from .options import with_settings
from .running_agent import tell_agent
from .terminal import plain


@click.command("attach")
@with_settings(MachineSource, only=("state_dir",))
def command(settings: Settings) -> None:
    """Attach the agent to the GPUs again after `railwatch release`."""
    gpus = tell_agent(settings, "attach").readings.gpus
    answering = sum(gpu.sample is not None for gpu in gpus.devices) if gpus else 0
    total = len(gpus.devices) if gpus else 0
    detail = f" ({gpus.detail})" if gpus and gpus.detail else ""
    click.echo(plain(f"attached; {answering} of {total} GPUs answer{detail}"), err=True)
