"""Which of dcgm-exporter's rows the settings ask for, and which labels go with each."""

from typing import NamedTuple

from ...settings.compat import DCGM_EXPORTER, DCGM_EXPORTER_4_9, Compat
from .counters import LABEL, Counter, read_counters
from .default_counters import CLASSIC, RENAMED, TWINS

_HOST_LABELS = {"both": ("Hostname", "hostname"), "none": ()}
_TO_CLASSIC = {new.name: old for old, new in TWINS if old.name != new.name}
_TO_RENAMED = {old.name: new for old, new in TWINS if old.name != new.name}


class LabelStyle(NamedTuple):
    """The labels in which dcgm-exporter's releases differ."""

    host_labels: tuple[str, ...]
    label_rows: tuple[Counter, ...]


def requested(settings: Compat) -> dict[Counter, LabelStyle]:
    """Each name once. A name that both releases have gets the labels of both."""
    first: dict[str, Counter] = {}
    styles: dict[Counter, LabelStyle] = {}
    for host_label, counters in _lists(settings).items():
        chosen = settings.compat_host_label or host_label
        hosts = _HOST_LABELS.get(chosen, (chosen,))
        label_rows = [counter for counter in counters if counter.type == LABEL]
        for each in counters:
            counter = first.setdefault(each.name, each)
            so_far = styles.get(counter, LabelStyle((), ()))
            styles[counter] = LabelStyle(
                tuple(dict.fromkeys((*so_far.host_labels, *hosts))),
                tuple({row.name: row for row in (*so_far.label_rows, *label_rows)}.values()),
            )
    return styles


def _lists(settings: Compat) -> dict[str, list[Counter]]:
    """The rows of each release that is asked for, by that release's host label."""
    classic, renamed = DCGM_EXPORTER in settings.compat, DCGM_EXPORTER_4_9 in settings.compat
    if not settings.counters:
        return ({"Hostname": CLASSIC} if classic else {}) | ({"hostname": RENAMED} if renamed else {})
    counters = read_counters(settings.counters)
    if classic and renamed:
        return {"Hostname": _respelt(counters, _TO_CLASSIC), "hostname": _respelt(counters, _TO_RENAMED)}
    if not classic and not renamed:
        renamed = any(counter.name in _TO_CLASSIC for counter in counters)
    return {"hostname" if renamed else "Hostname": counters}


def _respelt(counters: list[Counter], twins: dict[str, Counter]) -> list[Counter]:
    own = {counter.name: counter for counter in counters}
    respelt = []
    for counter in counters:
        twin = twins.get(counter.name)
        if twin and (twin.type == LABEL) == (counter.type == LABEL):
            respelt.append(own.get(twin.name) or twin._replace(where=counter.where))
        else:
            respelt.append(counter)
    return respelt
