"""Our ctypes and the C stand-in, each against what gcc made of DCGM's own headers."""

import ctypes
import re
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.collectors.common.errors import InputError
from railwatch.collectors.dcgm import abi, fields, values
from railwatch.collectors.dcgm.address import EngineAddress, parse_address
from railwatch.collectors.dcgm.collector import worker_command
from railwatch.collectors.dcgm.values import Gap
from support import needs

COMMON = {
    "ConnectParameters": "dcgmConnectV2Params_v2",
    "VersionInfo": "dcgmVersionInfo_v2",
    "EntityPair": "dcgmGroupEntityPair_t",
    "PastValue": "dcgmFieldValue_v1",
    "LatestValue": "dcgmFieldValue_v2",
    "MigInfo": "dcgmMigEntityInfo_t",
    "MigEntry": "dcgmMigHierarchyInfo_v2",
    "MigHierarchy": "dcgmMigHierarchy_v2",
    "ErrorDetail": "dcgmDiagErrorDetail_t",
    "IncidentInfo": "dcgmIncidentInfo_t",
    "GpuLinks": "dcgmNvLinkGpuLinkStatus_v3",
    "SwitchLinks": "dcgmNvLinkNvSwitchLinkStatus_t",
}
STRUCTS = {
    3: COMMON | {"Health": "dcgmHealthResponse_v4", "LinkStatus": "dcgmNvLinkStatus_v3"},
    4: COMMON | {"Health": "dcgmHealthResponse_v5", "LinkStatus": "dcgmNvLinkStatus_v4"},
}
RELEASES = ["3.1.8", "3.3.9", "4.0", "4.2.3", "4.4.2", "4.6.0"]


def definitions(release):
    text = needs.shared("../reference/dcgm-struct-layouts.txt").read_text()
    lines = re.findall(r"^(\w+) = (.*?)(?: \[(.*)\])?$", text, re.MULTILINE)
    return {name: body for name, body, releases in lines if not releases or release in releases.split()}


def real_layouts(release):
    layouts = {}
    for ours, theirs in STRUCTS[int(release[0])].items():
        body = definitions(release)[theirs]
        size, version = re.match(r"size (\d+)(?:, version (\w+))?", body).groups()
        layouts[ours] = (int(size), int(version or "0", 16), re.findall(r"@(\d+\+\d+)", body))
    return layouts


@pytest.mark.parametrize("release", RELEASES)
def test_ctypes_structs_are_laid_out_as_dcgms(release):
    ours = {}
    for name in STRUCTS[int(release[0])]:
        kind = getattr(abi, name, None) or getattr(abi, name + release[0])
        members = [getattr(kind, member) for member, _ in kind._fields_]
        ours[name] = (
            ctypes.sizeof(kind),
            getattr(kind(), "version", 0),
            [f"{m.offset}+{m.size}" for m in members],
        )
    assert ours == real_layouts(release)


@pytest.mark.parametrize("release", RELEASES)
def test_the_stand_ins_structs_are_laid_out_as_dcgms(release, dcgm_libraries):
    library = ctypes.CDLL(dcgm_libraries[int(release[0])])
    library.stand_in_layouts.restype = ctypes.c_char_p
    lines = map(str.split, library.stand_in_layouts().decode().strip().splitlines())
    assert {name: (int(size), int(version), rest) for name, size, version, *rest in lines} == real_layouts(
        release
    )


def test_numbers_are_dcgms():
    renamed = {
        "BAD_PARAMETER": "BADPARAM",
        "GPU_LOST": "GPU_IS_LOST",
        "NO_CONNECTION": "CONNECTION_NOT_VALID",
        "MIXED_GPUS": "GROUP_INCOMPATIBLE",
        "NO_ROOM": "MAX_LIMIT",
        "NEEDS_ROOT": "REQUIRES_ROOT",
        "NO_MODULE": "MODULE_NOT_LOADED",
        "EMPTY_GROUP": "GROUP_IS_EMPTY",
        "NO_PROFILING": "PROFILING_NOT_SUPPORTED",
        "PROFILER_ERROR": "PROFILING_LIBRARY_ERROR",
        "MULTI_PASS": "PROFILING_MULTI_PASS",
        "NO_NVML": "NVML_NOT_LOADED",
        "GPU_INSTANCE": "GPU_I",
        "COMPUTE_INSTANCE": "GPU_CI",
        "ADAPTER": "CONNECTX",
    }
    ours = {
        **{"ST_" + renamed.get(code.name, code.name): code for code in abi.DcgmCode},
        **{"FE_" + renamed.get(family.name, family.name): family for family in abi.EntityGroup},
        "FT_INT64": abi.INTEGER,
        "FT_DOUBLE": abi.FLOAT,
        "FT_STRING": abi.TEXT,
        "FT_TIMESTAMP": abi.TIMESTAMP,
        "INT32_BLANK": abi.BLANK_INT32,
        "INT64_BLANK": abi.BLANK_INT64,
        "GROUP_EMPTY": abi.EMPTY_GROUP,
        "OPERATION_MODE_AUTO": abi.AUTOMATIC_MODE,
        "HEALTH_WATCH_ALL": abi.EVERY_HEALTH_SYSTEM,
        "MAX_FIELD_IDS_PER_FIELD_GROUP": abi.MOST_FIELDS,
        "GROUP_MAX_ENTITIES_V1": abi.MOST_ENTITIES,
    }
    real = definitions("4.6.0")
    assert ours == {name: int(real["DCGM_" + name]) for name in ours}


@pytest.mark.parametrize(
    ("release", "expected"),
    [((3, 3, 9), (6, 0x000D2103)), ((4, 0, 0), None), ((4, 2, 3), None), ((4, 3, 1), (6, 0x0D002103))],
)
def test_a_links_id_is_packed_as_its_release_does(release, expected):
    assert abi.link_entity(release, (3, 13), 33) == expected


def decoded(kind, payload, status=0):
    value = abi.LatestValue(entity_group=1, id=7, field=155, type=ord(kind), status=status, time=42)
    ctypes.memmove(ctypes.byref(value.value), payload, len(payload))
    [(entity, field, time, result)] = values.decode(memoryview(bytes(value)))
    assert (entity, field, time) == ((1, 7), 155, 42)
    return result


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("q", 0, 0),
        ("q", -5, -5),
        ("q", 2_500_000_000, 2_500_000_000),  # an hour's energy is past the 32-bit blank
        ("q", 2147483634, Gap.UNSUPPORTED),
        ("q", 9223372036854775792, Gap.BLANK),
        ("q", 9223372036854775794, Gap.UNSUPPORTED),
        ("q", 9223372036854775795, Gap.NO_PERMISSION),
        ("q", 9223372036854775807, Gap.BLANK),
        ("d", 0.25, 0.25),
        ("d", 140737488355328.0, Gap.BLANK),
        ("d", 140737488355330.0, Gap.UNSUPPORTED),
        ("d", float("nan"), Gap.BLANK),
        ("32s", b"<<<NOT_PERM>>>", Gap.NO_PERMISSION),
        ("32s", b"A100\0left over", "A100"),
        ("32s", b"A\xff", "A\ufffd"),
    ],
)
def test_a_sentinel_is_never_a_value(kind, value, expected):
    assert decoded({"q": "i", "d": "d", "32s": "s"}[kind], struct.pack(kind, value)) == expected


@given(st.sampled_from("idstb?"), st.binary(max_size=300), st.sampled_from([0, 0, 0, -14, -16, -18, -99]))
def test_any_payload_is_a_gap_or_a_usable_value(kind, payload, status):
    value = decoded(kind, payload, status)
    if not isinstance(value, Gap):
        assert status == 0
        assert value if kind == "s" else -float("inf") < value < 0x7FFFFFFFFFFFFFF0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("localhost:5555", EngineAddress("localhost:5555")),
        ("[::1]:5555", EngineAddress("[::1]:5555")),
        ("unix:/run/nv hostengine", EngineAddress("/run/nv hostengine", unix=True)),
        ("unix:///run/engine", EngineAddress("/run/engine", unix=True)),
    ],
)
def test_addresses(text, expected):
    assert parse_address(text) == expected


def test_a_socket_may_be_named_embedded():
    assert parse_address("embedded").embedded
    assert not parse_address("unix:embedded").embedded


@pytest.mark.parametrize(
    "text",
    ["", "localhost", "5555", "h:0", "h:65536", "http://h:5555", "/run/engine", "unix:", "unix:" + "a" * 108],
)
def test_a_bad_address_is_refused_before_any_worker_starts(text):
    with pytest.raises(InputError, match="DCGM address"):
        worker_command(text)


@given(st.text() | st.text().map("unix:{}".format))
def test_any_text_is_an_address_or_a_one_line_error(text):
    try:
        outcome = parse_address(text).target
    except InputError as error:
        outcome = str(error)
    assert outcome.isprintable()


@pytest.mark.parametrize(
    ("name", "id", "level", "kind"),
    [
        ("DCGM_FI_DRIVER_VERSION", 1, "node", "text"),
        ("DCGM_FI_SYSTEM_DRIVER_VERSION", 1, "node", "text"),
        ("DCGM_FI_DEV_CLOCK_THROTTLE_REASONS", 112, "gpu", "integer"),
        ("DCGM_FI_DEV_BOARD_POWER_WATTS", 155, "gpu", "float"),
        ("DCGM_FI_DEV_GPU_UTIL_RATIO", 203, "gpu", "integer"),
        ("DCGM_FI_DEV_FB_USED", 252, "gpu_instance", "integer"),
        ("DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", 393, "gpu", "integer"),
        ("DCGM_FI_DEV_VGPU_LICENSE_STATUS", 526, "gpu", "integer"),
        ("DCGM_FI_DEV_NVLINK_PPCNT_RECOVERY_TIME_SINCE_LAST", 581, "gpu_link", "integer"),
        ("DCGM_FI_DEV_C2C_LINK_ERROR_TOTAL", 1400, "gpu", "integer"),
        ("DCGM_FI_DEV_NVSWITCH_LINK_THROUGHPUT_TX", 780, "switch_link", "integer"),
        ("DCGM_FI_DEV_NVSWITCH_TEMPERATURE_CURRENT", 858, "switch", "integer"),
        ("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", 1004, "gpu_instance", "float"),
    ],
)
def test_fields_by_old_and_new_names(name, id, level, kind):
    assert fields.by_name()[name][:3] == (id, level, kind)


def test_no_name_means_two_fields():
    assert len(fields.by_name()) == sum(len(field.names) for field in fields.by_id().values())


def test_the_table_has_every_field_of_real_counters_files():
    text = "".join(path.read_text() for path in needs.shared("dcgm-exporter").glob("counters-*.csv"))
    names = set(re.findall(r"^[# ]*(DCGM_FI_\w+) *,", text, re.MULTILINE))
    assert len(names) > 50
    assert names - fields.by_name().keys() == set()
