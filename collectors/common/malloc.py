"""The C allocator's settings."""

from .libc import libc

_M_ARENA_MAX = -8


def use_one_arena() -> None:
    """glibc gives each thread an arena, which costs memory and gains nothing under the GIL. musl has none."""
    if mallopt := getattr(libc, "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
