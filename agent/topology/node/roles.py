"""Tell compute adapters from storage and management ones, by their wiring, link layer and model.

The speed and state of a link play no part, so that neither a fault nor its acceptance changes a role.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ....collectors.pci_address import slot
from ..graph import AdapterVertex, Graph, PortVertex, Role
from .models import AdapterModel, adapter_model, by_pattern, is_front_end_of_tray
from .paths import PathClass, paths_of

_STORAGE_RATE = 100e9 / 8


def gpu_distance(graph: Graph, adapter: str) -> int:
    """How far an adapter is from the nearest GPU."""
    paths = paths_of(graph)
    distances = (paths.pcie(gpu.id, adapter).kind.distance for gpu in graph.gpus)
    return min(distances, default=PathClass.UNKNOWN.distance)


def card_of(adapter: AdapterVertex) -> str:
    return slot(adapter.pci_address) if adapter.pci_address else adapter.id


def are_many(cards: int, gpus: int) -> bool:
    """No front end has so many like cards. It is less than one for each GPU, since a rail may be gone."""
    return cards > max(2, gpus / 2)


def are_plainly_rails(graph: Graph, adapters: Sequence[AdapterVertex]) -> bool:
    """Whether these compute adapters were built in as rails, and are not merely the best that there is."""
    beside_gpus = {card_of(each) for each in adapters if _is_beside_gpu(graph, each)}
    many = are_many(len(set(map(card_of, adapters))), len(graph.gpus))
    return len(graph.gpus) != 1 and (many or len(beside_gpus) > 1)


def _is_beside_gpu(graph: Graph, adapter: AdapterVertex) -> bool:
    return gpu_distance(graph, adapter.id) <= PathClass.PXB.distance


def is_removable(adapter: AdapterVertex) -> bool:
    """A VM's front-end function, which the cloud takes away whenever it services the host."""
    return adapter.role is not Role.COMPUTE and _model(adapter).virtual and not adapter.virtual_function


class _Group(NamedTuple):
    """Adapters of one model and link layer, that do or do not share PCIe switches with a GPU."""

    adapters: tuple[AdapterVertex, ...]
    model: AdapterModel
    link_layer: str | None
    beside_gpu: bool
    rate: float  # the most that the model can do
    cards: int
    cabled: bool

    @property
    def front_end(self) -> bool:
        """What the model is usually for. Its count or its place can say otherwise, as a SuperNIC's do."""
        return self.link_layer == "Ethernet" and (self.model.dpu or 0 < self.rate < _STORAGE_RATE)

    @property
    def vm_front_end(self) -> bool:
        lone = self.cards == 1 and not self.beside_gpu
        return lone and self.model.virtual and self.link_layer == "Ethernet"

    def rank(self, gpus: int) -> tuple[float, ...]:
        return (
            are_many(self.cards, gpus),
            self.beside_gpu,
            not self.front_end,
            self.cabled,
            self.link_layer == "InfiniBand",
            self.rate,
            self.cards,
        )

    def can_replace(self, rails: "_Group") -> bool:
        """Whether a card of this group may be what a GPU has in place of one of those."""
        alike = (self.link_layer, self.beside_gpu) == (rails.link_layer, rails.beside_gpu)
        fast = self.link_layer == "InfiniBand" or not 0 < self.rate < rails.rate / 2
        return alike and fast and self.front_end <= rails.front_end


def configured_role(adapter: AdapterVertex, configured: Mapping[str, Role]) -> Role | None:
    return by_pattern(configured, adapter.name or adapter.id)


def roles_of(graph: Graph, configured: Mapping[str, Role], settled: Mapping[str, Role]) -> dict[str, Role]:
    """`settled` has the roles, by PCI address, that the adapters which are left can no longer tell."""
    given = {a.id: role for a in graph.adapters if (role := configured_role(a, configured))}
    parents = _parents(graph)
    own = [a for a in graph.adapters if a.id not in given and a.id not in parents]
    kept = {a.id: settled[a.pci_address] for a in own if a.pci_address and a.pci_address in settled}
    groups = _groups(graph, [a for a in own if a.id not in kept])
    candidates = [group for group in groups if _may_be_rails(graph, group)]
    candidates.sort(key=lambda group: group.rank(len(graph.gpus)), reverse=True)
    compute = {name for name, role in given.items() if role is Role.COMPUTE} or _compute(graph, candidates)
    compute |= {name for name, role in kept.items() if role is Role.COMPUTE}
    over_infiniband = any(
        port.adapter in compute and port.link_layer == "InfiniBand" for port in graph.all(PortVertex)
    )
    roles = {
        adapter.id: Role.COMPUTE if adapter.id in compute else _other_role(group, over_infiniband)
        for group in groups
        for adapter in group.adapters
    }
    roles |= kept | given
    return {name: roles[parent] for name, parent in parents.items()} | roles


def _may_be_rails(graph: Graph, group: _Group) -> bool:
    # A tray of four has up to two front-end cards. More than that are its rails, whatever their chip.
    on_tray = len(graph.gpus) > 2 and any(is_front_end_of_tray(gpu.model, group.model) for gpu in graph.gpus)
    return not group.vm_front_end and (not on_tray or are_many(group.cards, len(graph.gpus)))


def _other_role(group: _Group, over_infiniband: bool) -> Role:
    # Beside an InfiniBand fabric, Ethernet is the in-band management network. A DPU carries storage too.
    in_band = group.model.virtual or (over_infiniband and not group.model.dpu)
    slow = 0 < group.rate < _STORAGE_RATE
    return Role.MANAGEMENT if slow or (in_band and group.link_layer == "Ethernet") else Role.STORAGE


def _parents(graph: Graph) -> dict[str, str]:
    """The physical function of each virtual one, where it is in the graph."""
    physical = {a.pci_address: a.id for a in graph.adapters if a.pci_address and not a.virtual_function}
    return {a.id: physical[a.physical_function] for a in graph.adapters if a.physical_function in physical}


def _model(adapter: AdapterVertex) -> AdapterModel:
    return adapter_model(adapter.model or adapter.pci_id)


def _groups(graph: Graph, adapters: Iterable[AdapterVertex]) -> list[_Group]:
    paths = paths_of(graph)
    layers = {port.adapter: port.link_layer for port in reversed(graph.all(PortVertex))}
    alike: dict[tuple[object, str | None, bool], list[AdapterVertex]] = defaultdict(list)
    for adapter in adapters:
        model = adapter.model or adapter.pci_id or (None if adapter.guid else _rate(graph, adapter))
        alike[model, layers.get(adapter.id), _is_beside_gpu(graph, adapter)].append(adapter)
    return [
        _Group(
            adapters=tuple(members),
            model=_model(members[0]),
            link_layer=layer,
            beside_gpu=beside,
            rate=max(_rate(graph, adapter) for adapter in members),
            cards=len(set(map(card_of, members))),
            cabled=any(paths.cabled(adapter.id) for adapter in members),
        )
        for (_, layer, beside), members in alike.items()
    ]


def _rate(graph: Graph, adapter: AdapterVertex) -> float:
    """The model's. An unfamiliar one is rated by its slot, and one that a file does not name by its port."""
    if gigabits := _model(adapter).gigabits:
        return gigabits * 1e9 / 8
    paths = paths_of(graph)
    stated = () if adapter.guid or adapter.pci_id else paths.cables(adapter.id)
    links = (*stated, *paths.uplinks(adapter.id)[:1])
    return next((link.expected_bandwidth for link in links if link.expected_bandwidth), 0)


def _compute(graph: Graph, ranked: Sequence[_Group]) -> set[str]:
    """Each GPU takes its nearest adapters from the best group that has some within its reach."""
    if not ranked:
        return set()
    paths, rails = paths_of(graph), ranked[0]
    reach = PathClass.PXB if rails.beside_gpu else PathClass.NODE
    usable = [group for group in ranked if group.can_replace(rails)]
    takers: Counter[tuple[AdapterVertex, ...]] = Counter()
    for gpu in graph.gpus:
        for group in usable:
            near = paths.nearest(gpu.id, (adapter.id for adapter in group.adapters))
            if near and paths.at_worst(gpu.id, near[0]).distance <= reach.distance:
                takers[tuple(adapter for adapter in group.adapters if adapter.id in near)] += 1
                break
    boards = Counter(adapter.board_id for adapter in rails.adapters)
    shared = takers or {rails.adapters: len(graph.gpus)}
    taken = {name for near, gpus in shared.items() for name in _commonest_boards(near, gpus, boards)}
    return taken - _front_end_stand_ins(usable, taken)


def _front_end_stand_ins(usable: Sequence[_Group], taken: set[str]) -> set[str]:
    """A kind of card that is spare elsewhere is the front end, and no rail for GPUs that have lost theirs."""
    kinds: dict[tuple[int, str | None], set[str]] = defaultdict(set)
    for rank, group in enumerate(usable):
        for adapter in group.adapters:
            if adapter.board_id or rank > 0:  # a function that has no device does not tell its board
                kinds[rank, adapter.board_id].add(adapter.id)
    rails = min(kinds, key=lambda kind: (kind[0], -len(kinds[kind] & taken), kind[1] or ""), default=None)
    if rails is None or usable[0].beside_gpu:
        return set()
    stand_ins = (names for kind, names in kinds.items() if kind != rails or kind[0] > 0)
    return {name for names in stand_ins if not names <= taken for name in names}


def _commonest_boards(near: Sequence[AdapterVertex], gpus: int, boards: Counter[str | None]) -> Iterator[str]:
    """Rails and front end may share a chip. A rarer board counts only while GPUs lack a card."""
    cards: set[str] = set()
    for board in sorted({adapter.board_id or "" for adapter in near}, key=lambda b: (not b, -boards[b], b)):
        # A function that has no device does not tell its board.
        chosen = [adapter for adapter in near if (adapter.board_id or board) == board]
        yield from (adapter.id for adapter in chosen)
        cards.update(map(card_of, chosen))
        if len(cards) >= gpus:
            return
