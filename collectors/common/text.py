"""Where the bytes of a user's file become text, and outside text is made fit to show.

The rule is that of the WHATWG Encoding standard: UTF-8, unless a byte order mark says UTF-16.
"""

from collections.abc import Callable
from typing import Literal

import webencodings

ENCODINGS = "UTF-8, or UTF-16 with a byte order mark"  # for messages


def decode_text(content: bytes, errors: Literal["replace", "strict"] = "replace") -> str:
    """Invalid bytes become U+FFFD or, if `errors` is strict, raise UnicodeDecodeError."""
    text: str = webencodings.decode(content, webencodings.UTF8, errors)[0]
    return text


def chunk_decoder() -> Callable[[bytes], str]:
    """`decode_text` for one file that arrives in chunks, which may split a character."""
    decode: Callable[[bytes], str] = webencodings.IncrementalDecoder(webencodings.UTF8).decode
    return decode


def printable(text: str) -> str:
    """Names come from files and firmware. None may start a new line or move the cursor."""
    return "".join(char if char.isprintable() else "?" for char in text)
