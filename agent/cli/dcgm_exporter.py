"""`railwatch-dcgm-exporter`: the node agent behind dcgm-exporter's command line."""

import logging
import os
import signal
import sys
from collections.abc import Sequence

import click
from aiohttp import web

from ..settings.dcgm_exporter.command_line import is_on, read_flags
from ..settings.dcgm_exporter.flags import FLAGS
from ..settings.dcgm_exporter.translation import settings_from
from ..version import VERSION
from ..web.routes import probe
from .main import exit_status
from .terminal import start_logging

PROGRAM = "railwatch-dcgm-exporter"


def main() -> None:
    sys.exit(exit_status(lambda: _run(sys.argv[1:]), PROGRAM))


def _run(arguments: Sequence[str]) -> None:
    given = read_flags(arguments, os.environ)
    if is_on(given, "help"):
        click.echo(usage())
    elif is_on(given, "version"):
        click.echo(f"{PROGRAM} {VERSION}")
    else:
        from ..node.service import run

        settings = settings_from(given, os.environ)
        start_logging(settings.log_level, timestamps=True)
        signal.signal(signal.SIGHUP, _on_reload)
        health = probe("/health", "Answers OK, whatever the GPUs are doing.", _health)
        run(settings, extra_routes=[health])


def _on_reload(*_: object) -> None:
    """A unit file written for dcgm-exporter may send SIGHUP, which would otherwise end the process."""
    logging.getLogger(__name__).warning("SIGHUP reloads nothing; restart to read the counters file again")


async def _health(_: web.Request) -> web.Response:
    return web.Response(text="OK")


def usage() -> str:
    page = click.HelpFormatter(width=110)
    page.write_usage(PROGRAM, "[FLAGS]")
    page.write_paragraph()
    page.write_text(
        "The railwatch agent, with dcgm-exporter's flags, variables and series. Its other flags are accepted "
        "only at their defaults. RAILWATCH_* variables set everything else: see railwatch agent --help."
    )
    rows = []
    for flag in FLAGS:
        short = f"-{flag.alias}, " if flag.alias else ""
        spellings = f"{short}--{flag.name}" if flag.switch else f"{short}--{flag.name} VALUE"
        default = f"Default: {flag.default}." if flag.default and not flag.switch else ""
        variable = f"[{flag.environment_name}]" if flag.variable else ""
        if not flag.unsupported:
            rows.append((spellings, " ".join(filter(None, (flag.help, default, variable)))))
    with page.section("Flags"):
        page.write_dl(rows, col_max=42)
    return page.getvalue().rstrip()


if __name__ == "__main__":
    main()
