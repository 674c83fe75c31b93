"""A descriptor that becomes readable when a file changes. The standard library has no inotify."""

import os
from pathlib import Path

from .libc import checked, libc

_MODIFY, _ATTRIB, _MOVE_SELF = 0x2, 0x4, 0x800  # deleting a file that is open changes its link count


def open_inotify(path: Path) -> int:
    """Raises OSError, also at the limit on instances, which a Kubernetes node often reaches."""
    descriptor = checked(libc.inotify_init1(os.O_CLOEXEC))
    try:
        checked(libc.inotify_add_watch(descriptor, os.fsencode(path), _MODIFY | _ATTRIB | _MOVE_SELF))
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
