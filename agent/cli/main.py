"""The `railwatch` command."""

import importlib
import io
import os
import sys
from collections.abc import Callable

import click

from ...collectors.common.errors import CollectorError, InputError
from ..version import VERSION
from .terminal import echo_error

# Each is a module here with a `command`, imported only when it is used.
COMMANDS = (
    "agent",
    "cluster",
    "status",
    "check",
    "verify",
    "accept",
    "maintenance",
    "readmit",
    "metrics",
    "topology",
    "fabric",
    "place",
    "diagnose",
    "history",
    "evidence",
    "capture",
    "release",
    "attach",
    "prolog",
    "cleanup",
    "export",
    "chaos",
    "demo",
)
USAGE_ERROR, FAILURE, INTERRUPTED = 2, 1, 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            from ..settings.loading import nearest

            raise click.UsageError(
                f"unknown command {cmd_name!r}; did you mean {nearest(cmd_name, COMMANDS)!r}?"
            )
        command: click.Command = importlib.import_module(f"{__package__}.{cmd_name}").command
        return command


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(VERSION, prog_name="railwatch")
def railwatch() -> None:
    """Monitor the GPUs, NVLinks and InfiniBand of a cluster, and keep jobs off faulty hardware."""


def exit_status(run: Callable[[], object], program: str = "railwatch") -> int:
    """Whatever a user can cause ends in one line on standard error, never a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a name's letters
    try:
        status = run()
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return USAGE_ERROR
    except (click.ClickException, InputError, CollectorError) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        echo_error(message, program)
        return FAILURE if isinstance(error, CollectorError) else USAGE_ERROR
    except (click.Abort, KeyboardInterrupt):
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as head, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILURE
    return status if isinstance(status, int) else 0


def main() -> None:
    sys.exit(exit_status(lambda: railwatch(prog_name="railwatch", standalone_mode=False)))
