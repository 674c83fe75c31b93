import re
from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from urllib.parse import quote

import click

from ...collectors.common.errors import InputError
from .export_folder import WriteResult, write_files
from .options import text_or_json
from .terminal import complain, echo_json, plain

# Prometheus serves the folder that --web.user-assets names at /user, so the links need no other site.
RUNBOOKS = "{{ $externalURL }}/user/runbooks.html"
HELD_BACK = 1
_SUFFIXES = (".yml", ".json", ".html")


@click.command("export")
@click.argument("directory", type=Path, metavar="DIR")
@click.option(
    "--runbook-url",
    metavar="URL",
    help="Where you publish alerts/site/runbooks.html.  [default: /user/runbooks.html on Prometheus]",
)
@click.option("--force", is_flag=True, help="Overwrite files that you have edited.")
@text_or_json
def command(directory: Path, runbook_url: str | None, force: bool, output: str) -> None:
    """Write the alert rules and dashboards to a folder.

    Alertmanager's configuration and the runbooks go with them. A file that you have edited is kept.
    Exits 1 if that holds back a newer version.
    """
    link = RUNBOOKS if runbook_url is None else _checked(runbook_url)
    contents = {
        name: content.replace(RUNBOOKS.encode(), link.encode())
        for package in ("alerts", "dashboards")
        for name, content in _shipped(files(f"railwatch.{package}"), package)
    }
    try:
        outcomes = write_files(directory, contents, force)
    except OSError as error:
        raise InputError(f"cannot write to {directory}: {error.strerror}") from None
    if output == "json":
        echo_json({"schema": 1, "directory": plain(str(directory)), "files": outcomes})
    else:
        for name, outcome in outcomes.items():
            click.echo(plain(f"{outcome:<11}{directory / name}"))
    if conflicts := [name for name, outcome in outcomes.items() if outcome is WriteResult.CONFLICT]:
        advice = "export to another folder and merge, or overwrite with --force"
        complain(f"kept your version of {', '.join(conflicts)}; {advice}")
        raise click.exceptions.Exit(HELD_BACK)


def _checked(url: str) -> str:
    if not re.fullmatch(r"https?://[^/#\s][^#\s]*", url) or not url.isprintable():
        raise InputError(f"--runbook-url: {url[:80]!r} is not an http or https URL without spaces or a #")
    return quote(url, safe="%/:?=&@+,;[]")  # it goes into a template, inside quoted YAML


def _shipped(folder: Traversable, prefix: str) -> Iterator[tuple[str, bytes]]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _shipped(entry, f"{prefix}/{entry.name}")
        elif entry.name.endswith(_SUFFIXES):
            yield f"{prefix}/{entry.name}", entry.read_bytes()
