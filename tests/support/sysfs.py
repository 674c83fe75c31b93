"""Sysfs trees for tests: built by hand, unpacked from real captures, and watched as they are read."""

import errno
import os
import shutil
import tarfile

from railwatch.collectors.filetree import DiskTree

from . import needs


def captured(name, folder):
    """Unpack a real machine's tree, and return the path of its /sys."""
    with tarfile.open(needs.shared(f"sysfs/{name}.tar.gz")) as archive:
        archive.extractall(folder, filter="tar")
    return folder / "sys"


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    target.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def add_virtual_functions(root, parent, count):
    """Copies of the adapter `parent`, named `PARENTvN`, each on a PCI function of its own."""
    adapter = (root / "class/infiniband" / parent).resolve()
    function = adapter.parents[1]
    for number in range(count):
        device = function.with_name(f"{function.name[:-4]}{1 + number // 8:02x}.{number % 8}")
        folder = device / "infiniband" / f"{parent}v{number}"
        shutil.copytree(adapter, folder, symlinks=True)
        write(folder, {"node_guid": f"0200:0000:0000:{number:04x}"})
        write(device, {"class": "0x020700", "vendor": "0x15b3", "device": "0x101e"})
        link(folder / "device", device)
        link(device / "physfn", function)
        link(root / "bus/pci/devices" / device.name, device)
        link(root / "class/infiniband" / folder.name, folder)


class Sysfs(DiskTree):
    """A tree to build on. It notes every path asked of it, and refuses those that end as in `refused`."""

    def __init__(self, root):
        super().__init__(root)
        self.root = root
        self.asked = []
        self.refused = ()

    def read(self, path):
        self.asked.append(path)
        if path.endswith(self.refused):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        return super().read(path)

    def names(self, path):
        self.asked.append(path)
        return super().names(path)

    def resolve(self, path):
        self.asked.append(path)
        return super().resolve(path)

    def take_asked(self, part=""):
        """The paths asked for since the last call that contain `part`."""
        asked, self.asked = self.asked, []
        return [path for path in asked if part in path]

    def add_pci(self, path, files=None):
        """`path` is below /sys/devices, such as pci0000:16/0000:16:01.0."""
        folder = self.root / "devices" / path
        link(self.root / "bus/pci/devices" / folder.name, folder)
        write(folder, files or {})
        return folder

    def add_adapter(self, name, address="0000:18:00.0", guid="b83f:d203:0000:0010", files=None):
        """An active NDR adapter. `files` adds to its files or replaces them."""
        device = self.add_pci(f"pci0000:16/0000:16:01.0/{address}")
        folder = device / "infiniband" / name
        link(self.root / "class/infiniband" / name, folder)
        link(folder / "device", device)
        usual = {
            "node_guid": guid,
            "fw_ver": "28.39.1002",
            "ports/1/state": "4: ACTIVE",
            "ports/1/phys_state": "5: LinkUp",
            "ports/1/rate": "400 Gb/sec (4X NDR)",
            "ports/1/link_layer": "InfiniBand",
            "ports/1/gids/0": f"fe80:0000:0000:0000:{guid}",
            "ports/1/pkeys/0": "0xffff",
            "ports/1/counters/symbol_error": 3,
            "ports/1/counters/VL15_dropped": 0,
            "ports/1/counters/port_xmit_data": 1000,
            "ports/1/hw_counters/out_of_buffer": 7,
        }
        write(folder, usual | (files or {}))
        return folder

    def remove_adapter(self, name):
        entry = self.root / "class/infiniband" / name
        shutil.rmtree(entry.resolve())
        entry.unlink()
