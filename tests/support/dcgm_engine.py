"""The host engine behind dcgm_stand_in.c. It has the real one's limits and its ways of saying nothing."""

import contextlib
import itertools
import shutil
import socket
import socketserver
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from railwatch.collectors.dcgm import fields
from railwatch.collectors.dcgm.collector import worker_command

from .dcgm_devices import Instance, a100, nvswitches

GPU, SWITCH, GPU_INSTANCE, COMPUTE_INSTANCE, LINK = 1, 3, 4, 5, 6
BLANK = 0x7FFFFFFFFFFFFFF0
_XID = 230
_SINCE_4 = {153, *range(170, 176), 346, *range(1200, 1600)}
_SXID_FIELDS = {0x400: 857, 0x800: 856}  # what each health system of a switch watches
# The fields that DcgmNvsdmManager.cpp maps, each with the first release that does.
_NVSDM_SINCE = {
    **dict.fromkeys((701, 705, 780, 781, 858, 861, 862, 878), (4, 0)),
    **dict.fromkeys((784, 785, 863, 864, 865, 866, 867, 868, 869, 870, 871), (4, 6)),
    **dict.fromkeys((872, 873, 874, 875, 876, 877, 1524), (4, 6)),
}
_BLANKS = {
    "float": (2.0**47, 2.0**47 + 2),
    "text": ("<<<NULL>>>", "<<<NOT_SUPPORTED>>>"),
    "integer": (BLANK, BLANK + 2),
    "binary": (BLANK, BLANK + 2),
}


class RefusalError(Exception):
    pass


@dataclass(eq=False)
class Client:
    major: int
    persist: bool
    socket: socket.socket
    watches: dict = field(default_factory=dict)  # (entity, field) -> period in microseconds
    cold: set = field(default_factory=set)  # profiling watches that have yet to be read


def _require(condition, code):
    if not condition:
        raise RefusalError(code)


def _text(text):
    return "x" + text.encode(errors="surrogateescape").hex()


def _counted(items):
    items = list(items)
    return [len(items), *itertools.chain.from_iterable(items)]


def _typed(value):
    if isinstance(value, str):
        return ord("s"), _text(value)
    return ord("d" if isinstance(value, float) else "i"), value


def _of_switch_module(entity, id):
    return entity[0] in (SWITCH, LINK) and (700 <= id < 900 or id == 1524)


class Engine:
    """Set its attributes at any time.

    gpus        a list of `Gpu`; the place is DCGM's id
    switches    {id: Switch}, or None for an engine without the NVSwitch module
    backend     "NSCQ", or "NVSDM": no switch or link is sampled while a field that it lacks is watched
    others      {(entity group, id): values}: CPUs are group 7, cores 8, adapters 9
    node        the values of the node's own fields
    incidents   a list of ((entity group, id), system bit, 10 or 20, code, message); (0, 0) is the node
    profiling   "on"; "paused": blank; "lapsed" or "zeros": blank or 0 until it is next watched
    refusals    {verb or field id: return code}: fails that request, or any watch with that field
    root        whether an embedded engine would be root
    """

    def __init__(self, version, library, *, tcp=False):
        self.version, self.library = version, str(library)
        self.release = tuple(map(int, version.split(".")))
        self.environment = {"LD_LIBRARY_PATH": str(library.parent)}
        self.gpus, self.switches, self.others, self.incidents = [], {}, {}, []
        self.node = {1: "535.54.03", 2: "12.535.54.03", 5: 12020}
        self.profiling, self.refusals, self.root = "on", {}, True
        self.backend = "NSCQ"
        self.requests = []  # every verb so far
        self._folder = tempfile.mkdtemp(prefix="dcgm-")  # pytest's own are too long for a socket's path
        self._where = ("127.0.0.1", 0) if tcp else f"{self._folder}/engine"
        self._lock, self._thawed = threading.RLock(), threading.Event()
        self._ids = itertools.count(1 << 36)
        self._server = None
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    @property
    def address(self):
        return f"unix:{self._where}" if isinstance(self._where, str) else "{}:{}".format(*self._where)

    def command(self, *, embedded=False, timeout=60):
        """For `DcgmCollector`. `timeout` is for how many seconds a frozen engine holds a call."""
        settings = [f"STAND_IN_TIMEOUT_MS={int(timeout * 1000)}", f"STAND_IN_EMBEDDED={self._where}"]
        return ["env", *settings, *worker_command("embedded" if embedded else self.address, self.library)]

    def mirror(self, simulation):
        """Hold a simulated machine's GPUs, MIG devices and NVSwitches. The values stay a busy A100's."""
        self.gpus = []
        for simulated in simulation._node.gpus:
            self.gpus.append(gpu := a100(simulated.number, simulated.uuid, simulated.address))
            instances = {}
            for device in simulated.mig_devices:
                new = Instance(device.instance.id, device.instance.profile, {}, {1001: 0.97, 1002: 0.88})
                devices = instances.setdefault(new.id, new).devices
                devices[device.compute_instance] = (device.uuid, device.slices)
            gpu.instances, gpu.values[67] = list(instances.values()), int(bool(instances))
        self.switches = nvswitches(self.gpus, [switch.path[-1] for switch in simulation.machine.nvswitches])

    def start(self):
        """Start afresh at the same address, as a restarted nv-hostengine does."""
        self.clients, self.groups, self.field_groups = [], {}, {}
        self._health, self._xids, self._driver_given_up = {}, {}, False
        self._thawed.set()
        unix = isinstance(self._where, str)
        base = socketserver.ThreadingUnixStreamServer if unix else socketserver.ThreadingTCPServer
        server = type("Server", (base,), {"allow_reuse_address": True, "daemon_threads": True})
        self._server = server(self._where, lambda connection, *_: self._serve(connection))
        self._where = self._server.server_address
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        server, self._server = self._server, None
        if server:
            server.shutdown()
            server.server_close()
            for client in list(self.clients):
                with contextlib.suppress(OSError):
                    client.socket.shutdown(socket.SHUT_RDWR)
            self._thawed.set()
            if isinstance(self._where, str):
                Path(self._where).unlink()

    def freeze(self):
        """Accept connections and answer nothing, as under SIGSTOP."""
        self._thawed.clear()

    def thaw(self):
        self._thawed.set()

    def xid(self, entity, code, when=None):
        """`entity` is a GPU's id, or a pair such as (COMPUTE_INSTANCE, 8). `when` is Unix time."""
        with self._lock:
            past = self._xids.setdefault((GPU, entity) if isinstance(entity, int) else entity, [])
            past.append((max(int((when or time.time()) * 1e6), past[-1][0] + 1 if past else 0), code))
            self._driver_given_up |= code in (119, 120) and self.release >= (4, 6)

    def watched(self):
        """Every (entity, field) that any client watches, with its period in microseconds."""
        with self._lock:
            return {key: period for client in self.clients for key, period in client.watches.items()}

    def unreadable_switch_fields(self):
        """Those that are watched, by a client or for the health watches, and that the backend lacks."""
        ids = {id for entity, id in self.watched() if _of_switch_module(entity, id)}
        for group, systems in self._health.items():
            if group in self.groups and any(family == SWITCH for family, _ in self.groups[group][1]):
                ids |= {id for system, id in _SXID_FIELDS.items() if system & systems}
        return {id for id in ids if self.backend == "NVSDM" and self.release < _NVSDM_SINCE.get(id, (99,))}

    def _serve(self, connection):
        with contextlib.suppress(OSError), connection.makefile("r") as requests:
            major, persist = map(int, requests.readline().split())
            self.clients.append(client := Client(major, bool(persist), connection))
            try:
                for request in requests:
                    verb, *words = request.split()
                    self.requests.append(verb)
                    self._thawed.wait()
                    connection.sendall(" ".join(map(str, self._answer(client, verb, words))).encode() + b"\n")
            finally:
                self._forget(client)

    def _answer(self, client, verb, words):
        try:
            with self._lock:
                _require(verb not in self.refusals, self.refusals.get(verb))
                if client.major != self.release[0]:
                    old = {"entities": -12, "check_health": -20}
                    code = (-20 if verb == "latest" else 0) if client.major == 4 else old.get(verb, 0)
                    _require(not code, code)
                arguments = (int(word) if word.isdigit() else word for word in words)
                return [0, *(getattr(self, f"_on_{verb}")(client, *arguments) or ())]
        except RefusalError as refusal:
            return refusal.args

    def _forget(self, client):
        with self._lock:
            if client in self.clients:
                self.clients.remove(client)
            for table in () if client.persist else (self.groups, self.field_groups):
                for id in [id for id, (owner, *_) in table.items() if owner is client]:
                    del table[id]

    def _entities(self):
        """Every entity, with its values and its GPU."""
        found = {entity: (values, None) for entity, values in self.others.items()}
        for number, gpu in enumerate(self.gpus):
            found[GPU, number] = (gpu.values, gpu)
            for link, each in enumerate(gpu.links):
                found[self._link_id(GPU, number, link)] = (each.values, gpu)
        for entity, _, gpu, _, _, _, values in self._mig():
            found[entity] = (values, gpu)
        for number, switch in (self.switches or {}).items():
            found[SWITCH, number] = (switch.values, None)
            for link, each in switch.links.items():
                found[self._link_id(SWITCH, number, link)] = (each.values, None)
        return found

    def _link_id(self, group, parent, link):
        shift = 16 if self.release < (4,) else 24 if self.release >= (4, 3, 1) else 40
        return LINK, (group | link << 8 | parent << shift) & 0xFFFFFFFF

    def _mig(self):
        """DCGM numbers a GPU's instances from 8 times its id, whatever NVML calls them."""
        for number, gpu in enumerate(self.gpus):
            device_ids = itertools.count(8 * number)
            for id, instance in enumerate(gpu.instances, 8 * number):
                entity, values = (GPU_INSTANCE, id), {50: instance.profile} | instance.values
                yield entity, (GPU, number), gpu, instance.id, 0xFFFFFFFF, instance.slices, values
                for device, (uuid, slices) in instance.devices.items():
                    yield (
                        (COMPUTE_INSTANCE, next(device_ids)),
                        entity,
                        gpu,
                        instance.id,
                        device,
                        slices,
                        {54: uuid},
                    )

    def _sample(self, client, entity, id, values, gpu):
        """A status, a time and a value."""
        about = fields.by_id()[id]
        blank, unsupported = _BLANKS[about.type]
        now = int((time.time() - (gpu.age if gpu else 0)) * 1e6)
        if id == _XID and entity in self._xids:
            return 0, *self._xids[entity][-1]
        watched = (entity, id) in client.watches and values is not None
        if id == _XID or not watched or (gpu and not gpu.sampled):
            return -14 if watched else -16, 0, 0 if self.release < (4,) else blank
        if _of_switch_module(entity, id) and self._switch_pass_fails:
            return -14, 0, blank
        if about.level == "node":
            return 0, now, self.node.get(id, unsupported)
        if gpu and (gpu.lost or gpu.blank or self._driver_given_up):
            return 0, now, blank
        if about.profiling and id in values:
            cold = (entity, id) in client.cold
            client.cold.discard((entity, id))
            if cold or self.profiling != "on":
                return 0, now, type(values[id])() if self.profiling == "zeros" else blank
        return 0, now, values.get(id, unsupported)

    def _members(self, group, field_group):
        _require(group in self.groups and field_group in self.field_groups, -5)
        return list(itertools.product(self.groups[group][1], self.field_groups[field_group][2]))

    def _on_build(self, _):
        return [_text(f"version:{self.version};arch:x86_64;buildplatform:Linux 6.8")]

    def _on_start_embedded(self, _):
        _require(self.root or self.release < (4, 6) or not any(gpu.values[67] for gpu in self.gpus), -29)

    def _on_stop_embedded(self, client):
        self._driver_given_up = False

    def _on_entities(self, _, group, working):
        _require(group != LINK, -6)
        _require(group != SWITCH or self.switches is not None, -33)
        return _counted(
            [id]
            for (its_group, id), (_, gpu) in self._entities().items()
            if its_group == group and not (working and gpu and gpu.lost)
        )

    def _on_hierarchy(self, _):
        return _counted(
            (*entity, *parent, _text(gpu.uuid), gpu.values[52], instance, device, 19 - slices, slices)
            for entity, parent, gpu, instance, device, slices, _ in self._mig()
        )

    def _on_links(self, _):
        _require(self.switches is not None, -33)
        gpus = _counted(
            [id, *_counted([link.state] for link in gpu.links)] for id, gpu in enumerate(self.gpus)
        )
        return gpus + _counted(
            [id, *_counted([switch.links[n].state if n in switch.links else 0] for n in range(256))]
            for id, switch in self.switches.items()
        )

    def _on_backend(self, _):
        _require(self.switches is not None, -33)
        return [_text(self.backend)]

    def _on_create_group(self, client):
        _require(len(self.groups) < 64, -24)
        self.groups[id := next(self._ids)] = (client, [])
        return [id]

    def _on_add_to_group(self, _, group, *entity):
        _require(group in self.groups, -5)
        members, entities = self.groups[group][1], self._entities()
        _require(entity in entities and entity not in members, -1)
        _require(not (entities[entity][1] and entities[entity][1].lost), -18)
        _require(len(members) < (64 if self.release < (4,) else 1024), -24)
        members.append(entity)

    def _on_destroy_group(self, _, group):
        _require(self.groups.pop(group, None), -5)

    def _on_create_field_group(self, client, name, *ids):
        _require(all(id in fields.by_id() and (self.release >= (4,) or id not in _SINCE_4) for id in ids), -1)
        _require(len(self.field_groups) < 64, -24)
        _require(all(name != other for _, other, _ in self.field_groups.values()), -26)
        self.field_groups[id := next(self._ids)] = (client, name, ids)
        return [id]

    def _on_destroy_field_group(self, _, field_group):
        _require(self.field_groups.pop(field_group, None), -14)

    def _on_watch(self, client, group, field_group, period):
        members = self._members(group, field_group)
        for _, id in members:
            _require(id not in self.refusals, self.refusals.get(id))
        client.watches |= dict.fromkeys(members, period)
        if profiled := {(entity, id) for entity, id in members if 1000 < id < 1100}:
            client.cold |= profiled
            if self.profiling in ("lapsed", "zeros"):
                self.profiling = "on"

    def _on_unwatch(self, client, group, field_group):
        for member in self._members(group, field_group):
            client.watches.pop(member, None)

    def _on_latest(self, client, count, *numbers):
        entities, answer = self._entities(), []
        self._switch_pass_fails = self.backend == "NVSDM" and bool(self.unreadable_switch_fields())
        for entity in zip(numbers[count::2], numbers[count + 1 :: 2], strict=True):
            for id in numbers[:count]:
                status, when, value = self._sample(client, entity, id, *entities.get(entity, (None, None)))
                answer += [status, when, *_typed(value)]
        return answer

    def _on_history(self, _, group, field_group, since):
        samples = _counted(
            (*entity, id, when, code)
            for entity, id in self._members(group, field_group)
            for when, code in self._xids.get(entity, ())
            if id == _XID and when >= since
        )
        return [int(time.time() * 1e6), *samples]

    def _on_watch_health(self, _, group, systems):
        self._health[group] = systems

    def _on_check_health(self, _, group):
        _require(group in self.groups, -5)
        return _counted(
            (*entity, system, health, code, _text(message))
            for entity, system, health, code, message in self.incidents
            if entity in (*self.groups[group][1], (0, 0)) and system & self._health.get(group, 0)
        )
