"""The host engine's address, its version, and its values on their way to a reading."""

import struct

from fuzz.readings import is_sound
from fuzz.target import Target, text
from railwatch.collectors.common.errors import InputError
from railwatch.collectors.dcgm import conversions, values
from railwatch.collectors.dcgm.address import parse_address
from railwatch.collectors.dcgm.fields import ValueType, by_id
from railwatch.collectors.gpu.values import release_of

FIELDS = (*conversions.STATIC_FIELDS, *conversions.SAMPLE_FIELDS, *conversions.PROFILING_FIELDS)
TYPES = {ValueType.INTEGER: b"i", ValueType.FLOAT: b"d", ValueType.TEXT: b"s", ValueType.BINARY: b"b"}
SAMPLE = struct.Struct("=HB37s")  # a place in FIELDS, a status, and the start of the payload
ENGINE_VALUE = struct.Struct("=4xIIHHi4xq4096s")
GPU = {
    conversions.UUID: b"GPU-a",
    conversions.BUS_ID: b"00000000:9B:00.0",
    conversions.CUDA_VERSION: struct.pack("=q", 13000),
    conversions.TEMPERATURE: struct.pack("=q", 45),
    conversions.POWER: struct.pack("=d", 71.5),
    170: struct.pack("=q", 3),
    172: b"5fd4f087-86f3-7a43-b711-4771313afc50",
    1002: struct.pack("=d", 0.5),
}


def engine_values(data):
    """Each has its field's own type. Packed small, or most edits would land in a payload's padding."""
    for place, status, payload in SAMPLE.iter_unpack(
        data[: min(len(data) // SAMPLE.size, 256) * SAMPLE.size]
    ):
        field = by_id()[FIELDS[place % len(FIELDS)]]
        yield ENGINE_VALUE.pack(1, 0, field.id, ord(TYPES[field.type]), -status, 1, payload)


def converted(data):
    row = values.Row({conversions.UUID: "GPU-a"}, {})
    for _, field, _, value in values.decode(memoryview(b"".join(engine_values(data)))):
        (row.gaps if isinstance(value, values.Gap) else row.values)[field] = value
    sample = conversions.sample(row, conversions.activity(row.values), (), (), {})
    return conversions.versions(row.values), conversions.identity(0, row.values), sample


def fits_a_command_line(address):
    assert address.target.isprintable()


TARGETS = [
    Target(
        "address",
        lambda data: parse_address(data.decode(errors="surrogateescape")),
        seeds=[b"localhost:5555", b"[::1]:5555", b"unix:///run/nv-hostengine.sock", b"embedded"],
        refusals=(InputError,),
        invariant=fits_a_command_line,
    ),
    Target(
        "release",
        lambda data: release_of(text(data)),
        seeds=[b"4.6.0", b"3.3.9-1"],
        regressions=[b"4" * 5000],
    ),
    Target(
        "values",
        converted,
        seeds=[b"".join(SAMPLE.pack(FIELDS.index(field), 0, payload) for field, payload in GPU.items())],
        invariant=is_sound,
    ),
]
