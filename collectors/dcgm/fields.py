"""DCGM's fields by name and by id, for releases 3.1 to 4.6.1. The table is read when first asked for."""

import csv
from collections.abc import Mapping
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..readings.dcgm import EntityKind

_PREFIX = "DCGM_FI_"


class ValueType(StrEnum):
    INTEGER = "integer"
    FLOAT = "float"
    TEXT = "text"
    BINARY = "binary"


class Field(NamedTuple):
    id: int
    # The finest thing that has a value of its own: a GPU instance's field is also its GPU's.
    # None for a vGPU's field, which is not read.
    level: EntityKind | None
    type: ValueType
    names: tuple[str, ...]  # the newest first

    @property
    def profiling(self) -> bool:
        return is_profiling(self.id)


def is_profiling(id: int) -> bool:
    return 1000 <= id < 1100


@cache
def by_id() -> Mapping[int, Field]:
    with Path(__file__).with_name("fields.csv").open(encoding="ascii", newline="") as file:
        return {
            int(row["id"]): Field(
                int(row["id"]),
                None if row["level"] == "vgpu" else EntityKind(row["level"]),
                ValueType(row["type"]),
                tuple(_PREFIX + name for name in row["names"].split()),
            )
            for row in csv.DictReader(file)
        }


@cache
def by_name() -> Mapping[str, Field]:
    """By every spelling, such as DCGM_FI_DEV_GPU_TEMP and DCGM_FI_DEV_GPU_TEMP_CELSIUS."""
    return {name: field for field in by_id().values() for name in field.names}
