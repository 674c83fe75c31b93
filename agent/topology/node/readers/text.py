"""From a file's bytes to the text that a reader wants, however the file was saved or pasted."""

import codecs
import re

import msgspec

from .common import FormatError

JSON_START = re.compile(r'^[ \t]*\{\s*(?:["}]|\Z)', re.MULTILINE)

_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b\n]*\x07)")
_FENCE = re.compile(r"^```\w*[ \t]*$", re.MULTILINE)
_EDITORS_TRACES = {"\xa0": " ", "\ufeff": ""}


def decode(data: bytes, most_bytes: int, formats: str) -> str:
    """PowerShell saves UTF-16, `script` keeps terminal codes, and firmware knows no encoding at all."""
    if len(data) > most_bytes:
        raise FormatError(1, f"larger than {most_bytes >> 20} MiB; expected {formats}")
    encoding = next((encoding for mark, encoding in _ENCODINGS if data.startswith(mark)), "utf-8")
    text = data.decode(encoding, errors="replace")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if (null := text.find("\0")) >= 0:
        raise FormatError(text.count("\n", 0, null) + 1, f"binary data; expected {formats}")
    text = _TERMINAL_CODE.sub("", _FENCE.sub("", text) if "```" in text else text)
    for trace, meant in _EDITORS_TRACES.items():
        text = text.replace(trace, meant)
    if not text.strip():
        raise FormatError(1, "the file is empty")
    return text.removesuffix("\x1a")


def from_place(text: str, start: int) -> str:
    """Without the shell prompt or title that stands above `start`. Blank lines keep the line numbers true."""
    return "\n" * text.count("\n", 0, start) + text[start:]


def json_of(text: str) -> bytes:
    """Without the shell prompt that may follow the last brace."""
    end = text.rfind("}") + 1
    return (text if '"' in text[end:] else text[:end]).encode()


def bad_json(text: str, error: msgspec.DecodeError) -> FormatError:
    if byte := re.search(r" \(byte (\d+)\)$", str(error)):
        return FormatError(text.encode().count(b"\n", 0, int(byte[1])) + 1, str(error)[: byte.start()])
    return FormatError(text.rstrip().count("\n") + 1, "the file is cut short")


def keeping_traces(json: bytes) -> bytes:
    """JSON that escapes what `decode` would take for an editor's doing."""
    for trace in _EDITORS_TRACES:
        json = json.replace(trace.encode(), rb"\u%04x" % ord(trace))
    return json
