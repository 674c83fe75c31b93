"""Keeps a directory equal to a description of it, touching only what has changed."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple


class Symlink(NamedTuple):
    target: str  # from the tree's root


# A text gets the newline that the kernel ends it with. None is a directory: as a file, not even root can
# read it.
Entry = str | bytes | Symlink | None
Entries = dict[str, Entry]


def ranges(spans: Collection[range]) -> str:
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)


def mask(spans: Collection[range], bits: int) -> str:
    digits = f"{sum(1 << bit for span in spans for bit in span):0{(bits + 3) // 4}x}"
    return ",".join(reversed([digits[max(end - 8, 0) : end] for end in range(len(digits), 0, -8)]))


def under(directory: str, entries: Mapping[str, Entry]) -> Entries:
    return {f"{directory}/{name}": entry for name, entry in entries.items()}


class DirectoryWriter:
    def __init__(self, root: Path) -> None:
        root.mkdir()
        self._root = f"{root}/"
        self._layers: dict[str, Entries] = {}
        self._broken: Collection[str] = ()

    def update(self, layers: Mapping[str, Entries]) -> None:
        """Replace some layers, whose paths must not overlap."""
        gone: Entries = {}
        new: Entries = {}
        for name, entries in layers.items():
            old, entries = self._layers.get(name, {}), self._without_broken(entries)
            self._layers[name] = entries
            if old == entries:
                continue
            gone.update((path, old[path]) for path in old.keys() - entries.keys())
            for path, entry in entries.items():
                if path not in old:
                    new[path] = entry
                elif (before := old[path]) != entry:
                    if isinstance(entry, str | bytes) and isinstance(before, str | bytes):
                        self._rewrite(path, _content(before), _content(entry))
                    else:
                        gone[path], new[path] = before, entry
        # A folder that is only being emptied or filled is there throughout.
        emptied = {path for path, entry in new.items() if entry is None and path not in gone}
        for path in sorted(gone, key=lambda path: -_rank(path, gone[path])):
            if gone[path] is not None or not any(other.startswith(f"{path}/") for other in new):
                self._remove(path, gone[path], emptied)
        for path in sorted(new, key=lambda path: _rank(path, new[path])):
            self._create(path, new[path])

    def break_paths(self, paths: Collection[str]) -> None:
        """Turn paths into loops of links, which fail for root too. Update every layer after this."""
        if paths != self._broken:
            self._broken = ()
            self.update({"loops": {}})
            self._broken = paths
            self.update(dict(self._layers))
            loops: Entries = {path: Symlink(path) for path in paths}
            for path, loop in loops.items():
                self._create(path, loop)
            self._layers["loops"] = loops

    def _without_broken(self, entries: Entries) -> Entries:
        if not self._broken:
            return entries
        prefixes = tuple(f"{path}/" for path in self._broken)
        return {path: entry for path, entry in entries.items() if not f"{path}/".startswith(prefixes)}

    def _create(self, path: str, entry: Entry) -> None:
        try:
            self._create_in_directory(path, entry)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(self._root + path))
            self._create_in_directory(path, entry)

    def _create_in_directory(self, path: str, entry: Entry) -> None:
        if entry is None:
            Path(self._root + path).mkdir(exist_ok=True)
        elif isinstance(entry, Symlink):
            os.symlink(os.path.relpath(f"/{entry.target}", os.path.dirname(f"/{path}")), self._root + path)
        else:
            with open(self._root + path, "wb", buffering=0) as file:
                file.write(_content(entry))

    def _rewrite(self, path: str, old: bytes, new: bytes) -> None:
        # The value changes in one write that leaves the length alone. Before and after it, a reader sees
        # at worst some extra newlines.
        with open(self._root + path, "r+b", buffering=0) as file:
            if len(new) > len(old):
                os.pwrite(file.fileno(), b"\n" * (len(new) - len(old)), len(old))
            file.write(new.ljust(len(old), b"\n"))
            if len(new) < len(old):
                file.truncate(len(new))

    def _remove(self, path: str, entry: Entry, kept: Collection[str]) -> None:
        remove = os.rmdir if entry is None else os.unlink
        remove(self._root + path)
        while (path := os.path.dirname(path)) and path not in kept and not os.listdir(self._root + path):
            os.rmdir(self._root + path)


def _rank(path: str, entry: Entry) -> int:
    """The order of creation. A device is never listed while its files, or its own links, are not there."""
    if not isinstance(entry, Symlink):
        return 0
    return 2 if path.startswith(("class/", "bus/pci/devices/")) else 1


def _content(entry: str | bytes) -> bytes:
    return entry if isinstance(entry, bytes) else f"{entry}\n".encode(errors="surrogateescape")
