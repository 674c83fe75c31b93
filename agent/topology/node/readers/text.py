"""From a file's bytes to the text that a reader wants, however the file was saved or pasted."""

import re

import msgspec

from .....collectors.common.text import ENCODINGS, decode_text
from ....common.files import FormatError
from ....common.value_count import check_value_count

JSON_START = re.compile(r'^[ \t]*\{\s*(?:["}]|\Z)', re.MULTILINE)

_MOST_VALUES = 8_000_000
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b\n]*\x07)")
_FENCE = re.compile(r"^```\w*[ \t]*$", re.MULTILINE)
_REPLACEMENTS = {"\xa0": " ", "\ufeff": ""}


def decode(data: bytes, max_bytes: int, formats: str) -> str:
    """Without what `script`, a Markdown fence or an editor adds. Firmware's invalid bytes are no error."""
    if len(data) > max_bytes:
        raise FormatError(1, f"larger than {max_bytes >> 20} MiB; expected {formats}")
    try:
        check_value_count(data, _MOST_VALUES)
    except ValueError as error:
        raise FormatError(1, f"{error}; expected {formats}") from None
    text = decode_text(data)
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if (null := text.find("\0")) >= 0:
        raise FormatError(text.count("\n", 0, null) + 1, f"binary data; expected {formats}, in {ENCODINGS}")
    text = _TERMINAL_CODE.sub("", _FENCE.sub("", text) if "```" in text else text)
    for character, replacement in _REPLACEMENTS.items():
        text = text.replace(character, replacement)
    if not text.strip():
        raise FormatError(1, "the file is empty")
    return text.removesuffix("\x1a")


def from_offset(text: str, start: int) -> str:
    """Without the shell prompt or title that stands above `start`. Blank lines keep the line numbers true."""
    return "\n" * text.count("\n", 0, start) + text[start:]


def json_of(text: str) -> bytes:
    """Without the shell prompt that may follow the last brace."""
    end = text.rfind("}") + 1
    return (text if '"' in text[end:] else text[:end]).encode()


def json_error(text: str, error: msgspec.DecodeError) -> FormatError:
    if byte := re.search(r" \(byte (\d+)\)$", str(error)):
        return FormatError(text.encode().count(b"\n", 0, int(byte[1])) + 1, str(error)[: byte.start()])
    return FormatError(text.rstrip().count("\n") + 1, "the file is cut short")


def escape_invisible(json: bytes) -> bytes:
    """Escapes the characters that `decode` would replace."""
    for character in _REPLACEMENTS:
        json = json.replace(character.encode(), rb"\u%04x" % ord(character))
    return json
