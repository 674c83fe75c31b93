"""Turns settings into flags."""

import dataclasses
import functools
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import click

from ...collectors.common.errors import InputError
from ..settings.loading import Setting, declared, flag_of, load, variable_of
from ..settings.node import MachineSource, Settings
from ..settings.security import ClientSecurity
from .terminal import start_logging

Command = Callable[..., Any]

text_or_json = click.option(
    "--format", "output", type=click.Choice(["text", "json"]), default="text", show_default=True
)
# For a command that has no other settings.
client_config_file = click.option(
    "--client-config-file",
    type=Path,
    metavar="FILE",
    envvar=variable_of("client_config_file"),
    help=declared(ClientSecurity)["client_config_file"].help,
)


def with_settings(
    *groups: type, only: tuple[str, ...] = (), service: bool = False, kind: type[Any] = Settings
) -> Callable[[Command], Command]:
    """Give a command the flags of these groups of settings, and --config. It gets `settings`, a `kind`."""
    flags = {
        name: each for group in groups for name, each in declared(group).items() if name in (only or (name,))
    }

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def load_and_run(config: Path | None, **arguments: Any) -> Any:
            given = {name: value for name in flags if (value := arguments.pop(name)) not in (None, ())}
            settings = load(kind, given, os.environ, config)
            if isinstance(settings, MachineSource) and (settings.simulate or settings.replay):
                settings = _for_another_machine(settings, given)
            # A command that prints a result says in it what the collectors lack.
            quiet = not service and settings.log_level == "info"
            start_logging("warning" if quiet else settings.log_level, timestamps=service)
            return command(settings=settings, **arguments)

        config = click.option("--config", type=Path, metavar="FILE", help="A YAML file of settings.")
        decorated: Command = config(load_and_run)
        for name, setting in reversed(flags.items()):
            decorated = _option(name, setting)(decorated)
        return decorated

    return decorate


def _for_another_machine(settings: Any, given: Collection[str]) -> Any:
    """A simulation or a capture has its own files. The configuration's paths are this machine's."""
    for name in ("sysfs_root", "procfs_root", "nvml_library"):
        if name in given:
            other = "--simulate" if settings.simulate else "--replay"
            raise InputError(f"{flag_of(name)} and {other} cannot be used together")
    if "kernel_log" in given:
        return settings
    return dataclasses.replace(settings, kernel_log=MachineSource.kernel_log)


def _option(name: str, setting: Setting) -> Callable[[Command], Command]:
    flag = flag_of(name)
    if setting.metavar is None:
        return click.option(f"{flag}/--no-{flag[2:]}", name, default=None, help=setting.help)
    default = f"  [default: {setting.default}]" if setting.default else ""
    notes = " Repeatable." if setting.repeatable else default
    return click.option(
        flag, name, metavar=setting.metavar, multiple=setting.repeatable, help=setting.help + notes
    )
