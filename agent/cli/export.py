import hashlib
import re
from collections.abc import Iterator
from enum import StrEnum
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Literal
from urllib.parse import quote

import click
import msgspec

from ...collectors.common.errors import InputError
from ..common.files import read_file, write_atomically
from ..common.http import decode_json
from .options import text_or_json
from .terminal import echo_error, echo_json, plain, pretty_json

# Prometheus serves the directory that --web.user-assets names at /user, so the links need no other site.
RUNBOOKS = "{{ $externalURL }}/user/runbooks.html"
# The rules put in the address that Prometheus scrapes: the cluster service's, or else the agent's.
WEB_PAGE = "http://{{ $labels.web }}"
_CONFLICT = 1
_SUFFIXES = (".yml", ".json", ".html")
_MANIFEST = ".railwatch-export.json"
_MAX_BYTES = 16 << 20


class WriteResult(StrEnum):
    WRITTEN = "written"
    UNCHANGED = "unchanged"
    EDITED = "edited"  # by the user, and there is nothing newer to put there
    CONFLICT = "conflict"  # edited, and what would be exported has changed too


class _Manifest(msgspec.Struct):
    """The digest of each file as it was last exported, which tells an edit from an old release."""

    schema: Literal[1]
    files: dict[str, str]


@click.command("export")
@click.argument("directory", type=Path, metavar="DIR")
@click.option(
    "--runbook-url",
    metavar="URL",
    help="Where you publish alerts/site/runbooks.html.  [default: /user/runbooks.html on Prometheus]",
)
@click.option(
    "--web-url",
    metavar="URL",
    help="The URL of the cluster service's page, for links.  [default: http:// and its scraped address]",
)
@click.option("--force", is_flag=True, help="Overwrite files that you have edited.")
@text_or_json
def command(directory: Path, runbook_url: str | None, web_url: str | None, force: bool, output: str) -> None:
    """Write the alert rules and dashboards to a directory.

    The Alertmanager configuration and the runbooks are written too. A file that you have edited is kept, and
    the command exits 1 if railwatch has a newer version of it.
    """
    runbooks = RUNBOOKS if runbook_url is None else _checked("--runbook-url", runbook_url)
    page = WEB_PAGE if web_url is None else _checked("--web-url", web_url).rstrip("/")
    contents = {
        name: content.replace(RUNBOOKS.encode(), runbooks.encode()).replace(WEB_PAGE.encode(), page.encode())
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
        advice = "export to another directory and merge, or overwrite with --force"
        echo_error(f"kept your version of {', '.join(conflicts)}; {advice}")
        raise click.exceptions.Exit(_CONFLICT)


def _checked(flag: str, url: str) -> str:
    if not re.fullmatch(r"https?://[^/#\s][^#\s]*", url) or not url.isprintable():
        raise InputError(f"{flag}: {url[:80]!r} is not an http or https URL without spaces or a #")
    return quote(url, safe="%/:?=&@+,;[]")  # it goes into a template, inside quoted YAML


def _shipped(folder: Traversable, prefix: str) -> Iterator[tuple[str, bytes]]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _shipped(entry, f"{prefix}/{entry.name}")
        elif entry.name.endswith(_SUFFIXES):
            yield f"{prefix}/{entry.name}", entry.read_bytes()


def write_files(directory: Path, contents: dict[str, bytes], force: bool) -> dict[str, WriteResult]:
    """Raises OSError."""
    digests = _last_exported(directory / _MANIFEST)
    outcomes = {
        name: _outcome(directory / name, _digest(content), digests.get(name), force)
        for name, content in contents.items()
    }
    for name, outcome in outcomes.items():
        if outcome is WriteResult.WRITTEN:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically((directory / name).resolve(), contents[name])
        if outcome is not WriteResult.CONFLICT:
            digests[name] = _digest(contents[name])
    write_atomically(directory / _MANIFEST, pretty_json(_Manifest(1, digests)))
    return outcomes


def _outcome(path: Path, new: str, last: str | None, force: bool) -> WriteResult:
    present = _digest(read_file(path, _MAX_BYTES)) if path.exists() else None
    if present == new:
        return WriteResult.UNCHANGED
    if force or present in (None, last):
        return WriteResult.WRITTEN
    return WriteResult.EDITED if last == new else WriteResult.CONFLICT


def _last_exported(path: Path) -> dict[str, str]:
    """Without a manifest that can be read, every file that differs counts as edited."""
    try:
        return decode_json(read_file(path, _MAX_BYTES), _Manifest).files
    except (InputError, ValueError):
        return {}


def _digest(content: bytes) -> str:
    """Git on Windows changes line ends, which is not an edit."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()
