"""What a hardware model guarantees, so that a fault which is there at the first start can be seen."""

from fnmatch import fnmatchcase

# By the driver's name for the GPU. Only modules on a switched baseboard or tray are listed: a PCIe card's
# bridges are optional, and a VM may be given any part of a cube mesh. The first match counts.
_NVLINKS = {
    "NVIDIA A100-SXM4*": 12,
    "NVIDIA H100 80GB HBM3": 18,
    "NVIDIA H200": 18,
    "NVIDIA B[23]00*": 18,
    "NVIDIA GB[23]00*": 18,
}


def nvlinks_of(gpu_model: str | None) -> int | None:
    return next((count for name, count in _NVLINKS.items() if fnmatchcase(gpu_model or "", name)), None)
