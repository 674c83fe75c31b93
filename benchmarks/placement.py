"""How long placement takes, and how its choices compare with two other policies.

    .venv/bin/python benchmarks/placement.py [--cases N]

The machines are generated here. Times are CPU time, each on a graph that has never been looked at. Every
policy's choice is rated by railwatch's own bandwidth model, so the comparison shows what the others lose if
that model is right; it is not a measurement of NCCL.
"""

import argparse
import functools
import random
import statistics
import time
from itertools import combinations

from msgspec.structs import replace

from railwatch.agent.placement.model.bandwidth import estimate
from railwatch.agent.placement.model.links import links_of
from railwatch.agent.placement.node.placer import place
from railwatch.agent.placement.request import PlacementRequest
from railwatch.agent.topology import rates
from railwatch.agent.topology.graph import (
    NODE,
    AdapterVertex,
    EdgeKind,
    GpuVertex,
    NodeVertex,
    NvSwitchVertex,
    Role,
    State,
)
from railwatch.agent.topology.node.draft import Draft
from railwatch.agent.topology.node.paths import PathClass, paths_of

SKYLAKE = NodeVertex(id=NODE, state=State.UP, cpu_vendor="GenuineIntel", cpu_model=0x55)
# The V100 DGX-1's cube mesh: each pair of digits is one NVLink.
DGX1_LINKS = "01 02 03 03 04 04 12 12 13 15 15 23 23 26 37 45 46 47 47 56 56 57 67 67"
PAIR_SCORES = {PathClass.SYS: 10, PathClass.NODE: 20, PathClass.PHB: 30, PathClass.PXB: 40, PathClass.PIX: 50}


def pcie_tree(gpus, widths, generation):
    """Two sockets, switches that each hold `widths` GPUs, and an adapter under each of the lowest."""
    draft = Draft(SKYLAKE)

    def attach(name, above):
        draft.link(EdgeKind.PCIE, name, above, rates.pcie_bandwidth(generation, 16), width=16)
        return name

    for index in range(gpus):
        socket = 2 * index // gpus
        numa = draft.numa(socket, range(24 * socket, 24 * socket + 24))
        above = draft.host_bridge(f"0000:{index // widths[0]:02x}", numa)
        for depth, width in enumerate(widths):
            above = attach(draft.pcie_switch(f"0000:{index // width:02x}:0{depth}.0").id, above)
        address = f"0001:{index:02x}:00.0"
        attach(
            draft.add(GpuVertex(id=f"gpu{index}", state=State.UP, index=index, pci_address=address)), above
        )
        if index % widths[-1] == 0:
            adapter = AdapterVertex(id=f"mlx5_{index // widths[-1]}", state=State.UP, role=Role.COMPUTE)
            attach(draft.add(adapter), above)
            draft.link(EdgeKind.CABLE, *draft.port(adapter.id, 1), 12.5e9, width=4)
    return draft


def dgx2():
    """Two boards of eight V100s; each GPU has one link to each of its board's six NVSwitches."""
    draft = pcie_tree(16, (4, 2), 3)
    for switch in range(12):
        name = draft.add(NvSwitchVertex(id=f"nvswitch{switch}", state=State.UP))
        for index in range(8):
            draft.nvlinks(f"gpu{switch // 6 * 8 + index}", name, 1, "7.0")
    return draft.finish()


def dgx1():
    draft, links = pcie_tree(8, (2,), 3), DGX1_LINKS.split()
    for pair in dict.fromkeys(links):
        draft.nvlinks(f"gpu{pair[0]}", f"gpu{pair[1]}", links.count(pair), "7.0")
    return draft.finish()


def bridged():
    draft = pcie_tree(8, (4,), 4)
    for a, b in ((0, 2), (1, 3), (4, 5), (6, 7)):
        draft.nvlinks(f"gpu{a}", f"gpu{b}", 12, "8.0")
    return draft.finish()


def lopsided(gpus=72):
    """No two GPUs have the same NVLink bandwidth, so there is no symmetry to use."""
    draft = pcie_tree(gpus, (4,), 5)
    switch = draft.add(NvSwitchVertex(id="nvswitches", state=State.UP))
    for index, bandwidth in enumerate(random.Random(0).sample(range(500, 900), gpus)):
        draft.link(EdgeKind.NVLINK, f"gpu{index}", switch, bandwidth * 1e9)
    return draft.finish()


def with_faults(graph, count, rng):
    """Each fault takes one link from an NVLink edge, or narrows a PCIe link to x4."""
    links = [edge for edge in graph.edges if edge.kind in (EdgeKind.NVLINK, EdgeKind.PCIE)]
    hurt = {}
    for edge in rng.sample(links, count):
        width = edge.width - 1 if edge.kind is EdgeKind.NVLINK else 4
        state = State.DEGRADED if width else State.DOWN
        hurt[edge.id] = replace(edge, width=width, bandwidth=edge.bandwidth * width / edge.width, state=state)
    return replace(graph, edges=tuple(hurt.get(edge.id, edge) for edge in graph.edges))


def first_free(graph, free, size):
    return free[:size]


def gpuallocator_model(graph, free, size):
    """A model of go-gpuallocator's best-effort policy (gpuallocator/besteffort_policy.go at 876e7b7).

    It splits the free GPUs into sets of `size` and one short set, takes the split whose pairs score most, and
    returns that split's best set; the first found wins a tie. It counts direct NVLinks that are up, and sees
    neither NVSwitch links nor link speeds. The original can return the short set; this keeps to full ones.
    """
    paths = paths_of(graph)

    def pair_score(a, b):
        link = paths.direct_link(a, b)
        return PAIR_SCORES[paths.pcie(a, b).kind] + 100 * (link.width if link else 0)

    pairs = {(a, b): pair_score(f"gpu{a}", f"gpu{b}") for a, b in combinations(free, 2)}

    @functools.cache
    def score(chosen):
        return sum(pairs[pair] for pair in combinations(chosen, 2))

    @functools.cache
    def best_split(left):
        if len(left) <= size:
            return score(left), (left,)
        # The original pads the list with blanks, which sort last and must all fall in one set.
        blanks = (len(graph.gpus),) * (-len(left) % size)
        options = [(left[0], *rest) for rest in combinations(left[1:], size - 1)]
        if blanks:
            options += [(left[0], *rest) for rest in combinations(left[1:], size - 1 - len(blanks))]
        splits = []
        for chosen in sorted(options, key=lambda chosen: chosen + blanks):
            total, sets = best_split(tuple(index for index in left if index not in chosen))
            splits.append((total + score(chosen), (chosen, *sets)))
        return max(splits, key=lambda split: split[0])

    return max((chosen for chosen in best_split(tuple(free))[1] if len(chosen) == size), key=score)


def railwatch(graph, free, size):
    busy = tuple(gpu.index for gpu in graph.gpus if gpu.index not in free)
    return place(graph, PlacementRequest(gpus=size, busy=busy)).hosts[0].gpus


POLICIES = {"railwatch": railwatch, "first free": first_free, "go-gpuallocator (model)": gpuallocator_model}


def scenarios(graph, cases, faults):
    """Up to half of the GPUs are busy, and the job takes from two to all but one of the rest."""
    rng, count = random.Random(faults), len(graph.gpus)
    for _ in range(cases):
        free = sorted(rng.sample(range(count), rng.randint(count // 2, count)))
        yield with_faults(graph, faults, rng), free, rng.randint(2, len(free) - 1)


def cold_milliseconds(graph, free, size):
    """The median of three, as a garbage collection can land in any one."""
    taken = []
    for _ in range(3):
        fresh = replace(graph)
        start = time.process_time()
        railwatch(fresh, free, size)
        taken.append(1e3 * (time.process_time() - start))
    return statistics.median(taken)


def print_times(machines, cases):
    print(f"| {'CPU ms, cold cache':<42} | median |  worst |\n|{'-' * 44}|-------:|-------:|")
    for name, graph in machines.items():
        everything = list(range(len(graph.gpus)))
        runs = {"idle, every size": [(graph, everything, size + 1) for size in everything]}
        if len(everything) <= 16:
            runs["part busy, 3 faults"] = list(scenarios(graph, cases, 3))
        for label, jobs in runs.items():
            taken = [cold_milliseconds(*job) for job in jobs]
            print(f"| {f'{name}, {label}':<42} | {statistics.median(taken):6.1f} | {max(taken):6.1f} |")


def print_bandwidths(machines, cases):
    print(f"| {'Mean estimated GB/s (share of cases below the best)':<51} | {' | '.join(POLICIES)} |")
    print(f"|{'-' * 53}|{'|'.join('-' * (len(name) + 1) + ':' for name in POLICIES)}|")
    for name, graph in machines.items():
        for faults in (0, 3):
            results = [
                [rate(case[0], policy(*case)) for policy in POLICIES.values()]
                for case in scenarios(graph, cases, faults)
            ]
            cells = []
            for column, policy in enumerate(POLICIES):
                mean = statistics.mean(row[column] for row in results) / 1e9
                behind = statistics.mean(row[column] < max(row) for row in results)
                cells.append(f"{mean:.0f} ({behind:.0%})".rjust(len(policy)))
            print(f"| {f'{name}, {faults} faults':<51} | {' | '.join(cells)} |")


def rate(graph, indexes):
    return estimate(links_of(graph), sum(1 << index for index in indexes)).limit.rate


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=100, help="random requests per row (default 100)")
    cases = max(1, parser.parse_args().cases)
    machines = {"DGX-2": dgx2(), "DGX-1": dgx1(), "bridged pairs": bridged()}
    print_times(machines | {"72 unlike GPUs": lopsided()}, cases)
    print()
    print_bandwidths(machines, cases)


if __name__ == "__main__":
    main()
