"""Keeps Slurm's topology file current. The file is the site's: it is backed up, and put back if need be."""

import asyncio
import codecs
import contextlib
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from .....collectors.common.errors import InputError
from ....common.files import errors_in, read_file, write_atomically
from ....settings.schedulers import Action, SchedulerSettings
from ....topology.cluster.model import Fabric
from ....topology.cluster.read import read_levels
from ...state import ClusterState
from ..action_log import ActionLog, Intent
from ..translator import Levels, Translator
from .commands import Slurm, SlurmError, SlurmNode
from .updates import Site, new_file, updated_file

_MAX_BYTES = 16 << 20
_NO_PLACE = "is not written: no agent, --scan or --fabric-file gives the switch of any of Slurm's nodes"
_LENIENT_SINCE = (25, 5)
_LINE_END = re.compile(r"\r\n?|\n")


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
        self._form = settings.slurm_topology_format or ("yaml" if path.suffix == ".yaml" else None)
        self._reconfigures = settings.slurm_reconfigure
        self._content: bytes | None = None  # None while it cannot be read, and so must not be replaced
        self._levels: Mapping[str, Levels] = {}

    async def read_back(self, hosts: Mapping[str, str]) -> None:
        """`hosts` is by node, for the nodes that Slurm has been asked about."""
        try:
            await asyncio.to_thread(self._read)
            self._action_log.trouble("topology file", None)
        except (InputError, OSError) as error:
            self._content = None
            self._action_log.trouble(
                "topology file", f"{error}; it will not be updated until it is fixed or removed"
            )
        await self._translator.read_back(self._levels, hosts or self._translator.pair(self._levels))

    async def update(self, nodes: Mapping[str, SlurmNode], hosts: Mapping[str, str]) -> list[Intent]:
        """Returns what is left undone."""
        rewrite, fabric = Intent(Action.TOPOLOGY, f"write {self._path}"), self._view.fabric
        known = _any_place_is_known(hosts.values(), fabric)
        self._action_log.trouble("places of nodes", None if known else f"{self._path} {_NO_PLACE}")
        if not known or (before := self._content) is None:
            return []
        config = await self._slurm.config()
        form = self._form or ("block" if _uses_blocks(before, config) else "tree")
        gpu_nodes = self._translator.gpu_nodes({name: node.has_gpus for name, node in nodes.items()}, hosts)
        site = Site(nodes, gpu_nodes or nodes.keys(), hosts, fabric, form == "yaml" or _is_lenient(config))
        try:
            wanted, reasons = await asyncio.to_thread(self._wanted, before, form, site)
            partly = f"{self._path} is not kept current: {'; '.join(reasons)}" if reasons else None
            self._action_log.trouble("topology updates", partly)
            if wanted == before:
                return [rewrite] if reasons else []
            if Action.TOPOLOGY in self._action_log.dry:
                text = wanted.decode(errors="replace").rstrip()
                return [rewrite._replace(words=f"{rewrite.words}:\n{text}")]
            await asyncio.to_thread(self._replace, before, wanted)
            self._action_log.done(rewrite)
        except (InputError, OSError) as error:
            self._action_log.failed(rewrite, getattr(error, "strerror", None) or error)
            return [rewrite]
        return [] if not self._reconfigures or await self._load(before, wanted) else [rewrite]

    def _read(self) -> None:
        content = self._stored()
        if content != self._content:
            if b"\0" in content:
                raise InputError(f"{self._path}: not UTF-8, as Slurm needs it to be")
            self._levels = read_levels(content, str(self._path)) if _has_statements(content) else {}
            self._content = content

    def _wanted(self, before: bytes, form: str, site: Site) -> tuple[bytes, list[str]]:
        """Comments in any encoding, and the kind of line end, stay as they are."""
        stored = before.removeprefix(codecs.BOM_UTF8).decode(errors="surrogateescape")
        text, line_end = _LINE_END.sub("\n", stored), _LINE_END.findall(f"{stored}\n")[0]
        if _has_statements(before):
            with errors_in(self._path):
                new, reasons = updated_file(text, form, site, self._levels)
        else:
            new, reasons = new_file(form, site) + text, []
        if new == text:
            return before, reasons
        return new.replace("\n", line_end).encode(errors="surrogateescape"), reasons

    def _replace(self, before: bytes, wanted: bytes) -> None:
        if self._stored(".rejected") == wanted:
            raise InputError(f"Slurm refused this before; remove {self._beside('.rejected')} to try again")
        if self._stored() != before:
            raise InputError("it has just been changed by someone else")
        if before:
            if not self._beside(".orig").exists():
                write_atomically(self._beside(".orig"), before)
            write_atomically(self._beside(".bak"), before)
        write_atomically(self._beside(""), wanted)

    async def _load(self, before: bytes, wanted: bytes) -> bool:
        """An old slurmctld exits on a file that it cannot take, and a new one says so and goes on."""
        reconfigure = Intent(Action.TOPOLOGY, "run scontrol reconfigure")
        try:
            await self._slurm.reconfigure()
            await self._slurm.config()
        except SlurmError as error:
            try:
                await asyncio.to_thread(self._roll_back, before, wanted)
                outcome = f"the earlier file is back, and the new one is {self._beside('.rejected')}"
            except OSError as failure:
                outcome = f"{self._beside('.bak')} could not be put back: {failure.strerror}"
            self._action_log.failed(reconfigure, f"{error}; {outcome}")
            with contextlib.suppress(SlurmError):  # it may have loaded the new file, and been slow to say so
                await self._slurm.reconfigure()
            return False
        self._action_log.done(reconfigure)
        return True

    def _roll_back(self, before: bytes, wanted: bytes) -> None:
        if before:
            write_atomically(self._beside(""), before)
        else:
            self._beside("").unlink()
        write_atomically(self._beside(".rejected"), wanted)

    def _beside(self, suffix: str) -> Path:
        return Path(f"{self._path.resolve()}{suffix}")

    def _stored(self, suffix: str = "") -> bytes:
        path = self._beside(suffix) if suffix else self._path
        return read_file(path, _MAX_BYTES) if path.exists() else b""


def _any_place_is_known(hosts: Collection[str], fabric: Fabric) -> bool:
    return any(site and (site.placed or site.nvlink_domain) for site in map(fabric.hosts.get, hosts))


def _has_statements(content: bytes) -> bool:
    return any(line.strip()[:1] not in b"#" for line in content.removeprefix(codecs.BOM_UTF8).splitlines())


def _uses_blocks(content: bytes, config: Mapping[str, str]) -> bool:
    if _has_statements(content):
        return bool(re.search(rb"(?im)^[^#\n]*BlockName", content))
    return config.get("TopologyPlugin", "").endswith("block")


def _is_lenient(config: Mapping[str, str]) -> bool:
    version = re.findall("[0-9]+", config.get("SLURM_VERSION", ""))
    return tuple(map(int, version[:2])) >= _LENIENT_SINCE
