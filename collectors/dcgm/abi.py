"""libdcgm's binary interface, for majors 3 and 4: the structs, numbers and functions that are used."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    Union,
    c_char,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint,
    c_ushort,
    c_void_p,
    sizeof,
)
from enum import IntEnum
from typing import ClassVar

MAJORS = (4, 3)
MOST_ENTITIES = 64  # in a group, and in one read, on DCGM 3
MOST_FIELDS = 128  # in a field group, and in one read
EMPTY_GROUP = 1
AUTOMATIC_MODE = 1
EVERY_HEALTH_SYSTEM = 0xFFFF_FFFF

INTEGER, FLOAT, TEXT, TIMESTAMP = b"idst"
BLANK_INT32, BLANK_INT64, BLANK_FLOAT = 0x7FFF_FFF0, 0x7FFF_FFFF_FFFF_FFF0, 2.0**47
LINK_DOWN, LINK_UP = 2, 3

Handle = c_size_t  # of a connection, group or field group
Pair = tuple[int, int]  # an entity's `EntityGroup` and its id there


class EntityGroup(IntEnum):
    GPU = 1
    SWITCH = 3
    GPU_INSTANCE = 4
    LINK = 6
    CPU = 7
    CPU_CORE = 8
    ADAPTER = 9


class DcgmCode(IntEnum):
    BAD_PARAMETER = -1
    NOT_SUPPORTED = -6
    UNINITIALIZED = -10
    TIMEOUT = -11
    UNKNOWN_FIELD = -13
    NO_DATA = -14
    NOT_WATCHED = -16
    NO_PERMISSION = -17
    GPU_LOST = -18
    NO_CONNECTION = -21
    MIXED_GPUS = -23
    NO_ROOM = -24
    NEEDS_ROOT = -29
    NO_MODULE = -33
    IN_USE = -34
    EMPTY_GROUP = -35
    NO_PROFILING = -36
    PROFILER_ERROR = -37
    MULTI_PASS = -38
    PAUSED = -54
    NO_NVML = -56


class Versioned(Structure):
    """Starts with its size and revision, by which the library tells its layouts apart."""

    revision: ClassVar[int]

    def __init__(self, **members: int) -> None:
        super().__init__(version=sizeof(self) | self.revision << 24, **members)


class ConnectParameters(Versioned):
    revision = 2
    _fields_ = (("version", c_uint), ("persist", c_uint), ("timeout_ms", c_uint), ("unix_socket", c_uint))


class VersionInfo(Versioned):
    revision = 2
    _fields_ = (("version", c_uint), ("text", c_char * 512))


class EntityPair(Structure):
    _fields_ = (("entity_group", c_uint), ("id", c_uint))


class Payload(Union):
    _fields_ = (("integer", c_int64), ("real", c_double), ("text", c_char * 4096))


class PastValue(Versioned):
    revision = 1
    _fields_ = (
        ("version", c_uint),
        ("field", c_ushort),
        ("type", c_ushort),
        ("status", c_int),
        ("time", c_int64),
        ("value", Payload),
    )


class LatestValue(Versioned):
    revision = 2
    _fields_ = (
        ("version", c_uint),
        ("entity_group", c_uint),
        ("id", c_uint),
        ("field", c_ushort),
        ("type", c_ushort),
        ("status", c_int),
        ("unused", c_uint),
        ("time", c_int64),
        ("value", Payload),
    )


class MigInfo(Structure):
    _fields_ = (
        ("gpu_uuid", c_char * 128),
        ("gpu_index", c_uint),
        ("gpu_instance", c_uint),
        ("compute_instance", c_uint),
        ("profile", c_uint),
        ("slices", c_uint),
    )


class MigEntry(Structure):
    _fields_ = (("entity", EntityPair), ("parent", EntityPair), ("info", MigInfo))


class MigHierarchy(Versioned):
    revision = 2
    _fields_ = (("version", c_uint), ("count", c_uint), ("entries", MigEntry * 448))


class ErrorDetail(Structure):
    _fields_ = (("message", c_char * 1024), ("code", c_uint))


class IncidentInfo(Structure):
    _fields_ = (("system", c_uint), ("health", c_uint), ("error", ErrorDetail), ("entity", EntityPair))


_HEALTH_HEAD = (("version", c_uint), ("overall", c_uint), ("count", c_uint))


class Health3(Versioned):
    revision = 4
    _fields_ = (*_HEALTH_HEAD, ("incidents", IncidentInfo * 64))


class Health4(Versioned):
    revision = 5
    _fields_ = (*_HEALTH_HEAD, ("incidents", IncidentInfo * 1024))


class GpuLinks(Structure):
    _fields_ = (("id", c_uint), ("states", c_uint * 18))


class SwitchLinks3(Structure):
    _fields_ = (("id", c_uint), ("states", c_uint * 64))


class SwitchLinks4(Structure):
    _fields_ = (("id", c_uint), ("states", c_uint * 256))


_LINKS_HEAD = (("version", c_uint), ("gpu_count", c_uint), ("gpus", GpuLinks * 32), ("switch_count", c_uint))


class LinkStatus3(Versioned):
    revision = 3
    _fields_ = (*_LINKS_HEAD, ("switches", SwitchLinks3 * 12))


class LinkStatus4(Versioned):
    revision = 4
    _fields_ = (*_LINKS_HEAD, ("switches", SwitchLinks4 * 12))


HEALTH: dict[int, type[Versioned]] = {3: Health3, 4: Health4}
LINK_STATUS: dict[int, type[Versioned]] = {3: LinkStatus3, 4: LinkStatus4}

OnValues = CFUNCTYPE(c_int, c_uint, c_uint, POINTER(PastValue), c_int, c_void_p)

_OUT = c_void_p
# Each returns a `DcgmCode`, or 0. Without these, ctypes would cut a handle to 32 bits.
FUNCTIONS = {
    "dcgmInit": (),
    "dcgmShutdown": (),
    "dcgmVersionInfo": (_OUT,),
    "dcgmConnect_v2": (c_char_p, c_void_p, _OUT),
    "dcgmDisconnect": (Handle,),
    "dcgmStartEmbedded": (c_int, _OUT),
    "dcgmStopEmbedded": (Handle,),
    "dcgmHostengineVersionInfo": (Handle, _OUT),
    "dcgmGetEntityGroupEntities": (Handle, c_int, _OUT, _OUT, c_uint),
    "dcgmGetGpuInstanceHierarchy": (Handle, _OUT),
    "dcgmGetNvLinkLinkStatus": (Handle, _OUT),
    "dcgmGroupCreate": (Handle, c_int, c_char_p, _OUT),
    "dcgmGroupAddEntity": (Handle, Handle, c_int, c_uint),
    "dcgmGroupDestroy": (Handle, Handle),
    "dcgmFieldGroupCreate": (Handle, c_int, c_void_p, c_char_p, _OUT),
    "dcgmFieldGroupDestroy": (Handle, Handle),
    "dcgmWatchFields": (Handle, Handle, Handle, c_int64, c_double, c_int),
    "dcgmUnwatchFields": (Handle, Handle, Handle),
    "dcgmEntitiesGetLatestValues": (Handle, c_void_p, c_uint, c_void_p, c_uint, c_uint, _OUT),
    "dcgmGetValuesSince_v2": (Handle, Handle, Handle, c_int64, _OUT, OnValues, c_void_p),
    "dcgmHealthSet": (Handle, Handle, c_uint),
    "dcgmHealthCheck": (Handle, Handle, _OUT),
}
FUNCTIONS_SINCE_4 = {"dcgmNvswitchGetBackend": (Handle, _OUT, _OUT, c_uint)}


def link_entity(release: tuple[int, ...], parent: Pair, link: int) -> Pair | None:
    """A link as an entity, or None where the release's packing has no room for it.

    From 4.0 until 4.3.1 the link's number takes 32 bits, which pushes the parent out of the id.
    """
    entity_group, number = parent
    if release < (4,) and link < 1 << 8 and number < 1 << 16:
        return EntityGroup.LINK, entity_group | link << 8 | number << 16
    if release >= (4, 3, 1) and link < 1 << 16 and number < 1 << 8:
        return EntityGroup.LINK, entity_group | link << 8 | number << 24
    return None
