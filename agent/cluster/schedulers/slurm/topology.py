"""Slurm's topology file: read back for its group names, and rewritten when the cabling has changed."""

import asyncio
from collections.abc import Collection, Mapping
from pathlib import Path

from .....collectors.common.errors import InputError
from ....common.files import read_file, write_atomically
from ....settings.schedulers import Action, SchedulerSettings
from ....topology.cluster.model import Fabric
from ....topology.cluster.read import read_levels
from ....topology.cluster.writers import slurm as writers
from ....topology.cluster.writers.common import only_hosts
from ...state import ClusterState
from ..action_log import ActionLog, Intent
from ..translator import Levels, Translator
from .commands import Slurm, SlurmError
from .hierarchy import fabric_for_slurm

_MAX_BYTES = 16 << 20
_NO_PLACE = "is not written: no agent, --scan or --fabric-file gives the switch of any of Slurm's nodes"


def _write_blocks(fabric: Fabric) -> str:
    """Blocks need not cover every node, and a block of leftovers would set the size of all."""
    known = {name: name for name, host in fabric.hosts.items() if host.placed or host.nvlink_domain}
    return writers.write_blocks(only_hosts(fabric, known))


_WRITERS = {"tree": writers.write_tree, "block": _write_blocks, "yaml": writers.write_yaml}


class TopologyFile:
    def __init__(
        self,
        path: Path,
        view: ClusterState,
        slurm: Slurm,
        translator: Translator,
        settings: SchedulerSettings,
        action_log: ActionLog,
    ) -> None:
        self._path, self._view, self._slurm = path, view, slurm
        self._translator, self._action_log = translator, action_log
        by_suffix = "yaml" if path.suffix == ".yaml" else "tree"
        self._writer = _WRITERS[settings.slurm_topology_format or by_suffix]
        self._reconfigures = settings.slurm_reconfigure
        self._content: bytes | None = None  # None while it cannot be read, and so must not be replaced
        self._levels: Mapping[str, Levels] = {}
        self._unloaded = False  # slurmctld has yet to be told

    async def read_back(self, hosts: Mapping[str, str]) -> None:
        """`hosts` is by node, for the nodes that Slurm has been asked about."""
        try:
            await asyncio.to_thread(self._read)
            self._action_log.trouble("topology file", None)
        except (InputError, OSError) as error:
            self._content = None
            self._action_log.trouble(
                "topology file", f"{error}; it is left as it is until it is mended or removed"
            )
        await self._translator.read_back(self._levels, hosts or self._translator.pair(self._levels))

    async def update(self, nodes: Collection[str], hosts: Mapping[str, str]) -> list[Intent]:
        """Returns what is left undone."""
        rewrite, fabric = Intent(Action.TOPOLOGY, f"write {self._path}"), self._view.fabric
        known = _any_place_is_known(hosts.values(), fabric)
        self._action_log.trouble("places of nodes", None if known else f"{self._path} {_NO_PLACE}")
        try:
            wanted = await asyncio.to_thread(self._wanted, nodes, hosts, fabric) if known else None
        except InputError as error:
            self._action_log.failed(rewrite, error)
            return [rewrite]
        if wanted:
            if Action.TOPOLOGY in self._action_log.dry:
                return [rewrite._replace(words=f"{rewrite.words}:\n{wanted.decode().rstrip()}")]
            try:
                await asyncio.to_thread(lambda: write_atomically(self._path.resolve(), wanted))
            except OSError as error:
                self._action_log.failed(rewrite, error.strerror or error)
                return [rewrite]
            self._action_log.done(rewrite)
            self._unloaded = self._reconfigures
        if self._unloaded:
            reconfigure = Intent(Action.TOPOLOGY, "run scontrol reconfigure")
            try:
                await self._slurm.reconfigure()
            except SlurmError as error:
                self._action_log.failed(reconfigure, error)
                return [reconfigure]
            self._action_log.done(reconfigure)
            self._unloaded = False
        return []

    def _read(self) -> None:
        content = read_file(self._path, _MAX_BYTES) if self._path.exists() else b""
        if content != self._content:
            self._levels = read_levels(content, str(self._path)) if _statements(content) else {}
            self._content = content

    def _wanted(self, nodes: Collection[str], hosts: Mapping[str, str], fabric: Fabric) -> bytes | None:
        """None if the file is to stay."""
        if self._content is None:
            return None
        wanted = self._writer(fabric_for_slurm(nodes, hosts, fabric, self._levels)).encode()
        return None if _statements(wanted) == _statements(self._content) else wanted


def _any_place_is_known(hosts: Collection[str], fabric: Fabric) -> bool:
    return any(site and (site.placed or site.nvlink_domain) for site in map(fabric.hosts.get, hosts))


def _statements(content: bytes) -> list[bytes]:
    """A comment is not worth a reconfiguration."""
    return [line for line in content.splitlines() if line.strip() and not line.lstrip().startswith(b"#")]
