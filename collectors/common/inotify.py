"""A descriptor that becomes readable when a file changes. The standard library has no inotify."""

import ctypes
import os
from pathlib import Path

_libc = ctypes.CDLL(None, use_errno=True)
_MODIFY, _ATTRIB, _MOVE_SELF = 0x2, 0x4, 0x800  # deleting a file that is open changes its link count


def open_inotify(path: Path) -> int:
    """Raises OSError, also at the limit on instances, which a Kubernetes node often reaches."""
    descriptor: int = _libc.inotify_init1(os.O_CLOEXEC)
    if descriptor < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    if _libc.inotify_add_watch(descriptor, os.fsencode(path), _MODIFY | _ATTRIB | _MOVE_SELF) < 0:
        os.close(descriptor)
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return descriptor
