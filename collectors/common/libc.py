"""The C library, for the calls that Python lacks."""

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    """A call's result. Raises OSError if it failed."""
    if result < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result
