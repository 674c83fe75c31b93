"""Small fabrics of any shape, written as scans, and scans written as ibnetdiscover prints them."""

import zlib
from collections import Counter, defaultdict

from railwatch.agent.topology.cluster.model import Level, Scan, ScannedLink, ScannedPort, ScannedSwitch
from railwatch.agent.topology.cluster.tracker import FabricTracker

NDR = (50e9, 4, "NDR")


def guid(name):
    return f"0002c903{zlib.crc32(name.encode(errors='surrogatepass')):08x}"


def scan_of(adapters, links=(), rates=None):
    """`adapters` maps descriptions to switches' names. `rates` is by description or by link."""
    used = Counter()

    def port(switch):
        used[switch] += 1
        return guid(switch), str(used[switch])

    rates = rates or {}
    ports = [
        ScannedPort(guid(text), *port(on), text, 1, *rates.get(text, NDR)) for text, on in adapters.items()
    ]
    cables = [ScannedLink(*port(a), *port(b), *rates.get((a, b), NDR)) for a, b in links]
    switches = [ScannedSwitch(guid(name), name) for name in used]
    return Scan(switches=tuple(switches), ports=tuple(ports), links=tuple(cables))


def fabric_of(*scans):
    tracker = FabricTracker()
    for number, scan in enumerate(scans):
        tracker.update_scan(f"subnet{number}", scan)
    return tracker.fabric()


def members(fabric, level=Level.LEAF):
    return [list(group.hosts) for group in fabric.groups_at(level)]


def levels(fabric):
    return {name: host.levels for name, host in fabric.hosts.items()}


def _ends(scan):
    """Every cable from both ends. An end is its kind, GUID, port and description."""
    names = {switch.key: switch.name for switch in scan.switches}
    pairs = [
        (("H", p.guid, p.number, p.description), ("S", p.switch, p.switch_port, names[p.switch]), p)
        for p in scan.ports
    ]
    pairs += [(("S", c.a, c.a_port, names[c.a]), ("S", c.b, c.b_port, names[c.b]), c) for c in scan.links]
    return [*pairs, *((far, near, cable) for near, far, cable in pairs)]


def as_records(scan):
    lines = defaultdict(list)
    for (kind, key, port, name), (far_kind, far_key, far_port, far_name), cable in _ends(scan):
        own, far = (f"({k.lstrip('0')}) " * (t == "H") for t, k in ((kind, key), (far_kind, far_key)))
        lids = "lid 7 lmc 0 " * (kind == "H")
        lines[kind, key, name].append(
            f'[{port}]{own}\t"{far_kind}-{far_key}"[{far_port}]{far}\t\t# {lids}"{far_name}" '
            f"lid 9 {cable.width}x{cable.speed}\n"
        )
    text = ["#\n# Topology file: generated on Thu Jan  1 00:00:00 2026\n#\n"]
    for (kind, key, name), own in sorted(lines.items(), reverse=True):
        head = f'Ca\t1 "H-{key}"\t\t# "{name}"' if kind == "H" else f'Switch\t64 "S-{key}"\t\t# "{name}"'
        text += [
            f"\nvendid=0x2c9\ndevid=0x1021\n{head}",
            " base port 0 lid 9 lmc 0" * (kind == "S"),
            "\n",
            *own,
        ]
    return "".join(text)


def as_port_list(scan):
    kinds = {"H": "CA", "S": "SW"}
    return "".join(
        f"{kinds[near[0]]}     7 {near[2]:>2} 0x{near[1]} {cable.width}x {cable.speed} - "
        f"{kinds[far[0]]}     9 {far[2]:>2} 0x{far[1]} ( '{near[3]}' - '{far[3]}' )\n"
        for near, far, cable in _ends(scan)
    )
