"""What drivers print, written as /dev/kmsg gives it."""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path

_WARNING = 4

_BY_PROCESS = "pid={pid}, name={command}, "
_LINK_STATUS = "(0x000fe406 0x00000000 0x00000000 0x00000000 0x00000000 0x00000000)"
_XIDS = {
    13: _BY_PROCESS + "Graphics SM Warp Exception on (GPC 2, TPC 1, SM 0): Out Of Range Address",
    31: _BY_PROCESS + "Ch 00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS GPC1 GPCCLIENT_T1_3 faulted @ "
    "0x7f3a_5c000000. Fault is of type FAULT_PDE ACCESS_TYPE_VIRT_READ",
    43: _BY_PROCESS + "Ch 00000008",
    45: _BY_PROCESS + "Ch 00000009",
    48: "An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer at partition 6, "
    "subpartition 1.",
    63: "Row Remapper: New row (0x00000004a1c3e200) marked for remapping, reset gpu to activate.",
    64: "Row Remapper Error: (0x00000004a1c3e200) - All reserved rows for bank are remapped",
    74: "NVLink: fatal error detected on link {link}(0x10000, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)",
    79: "GPU has fallen off the bus.",
    92: "High single-bit ECC error rate",
    94: _BY_PROCESS + "Contained: SM (0x1). RST: No, D-RST: No",
    95: _BY_PROCESS + "Uncontained: LTC TAG (0x2, 0x1). RST: Yes, D-RST: No",
    109: _BY_PROCESS + "Ch 00000008, errorString CTX SWITCH TIMEOUT, Info 0x2c014",
    119: _BY_PROCESS + "Timeout after 6s of waiting for RPC response from GPU{minor} GSP! "
    "Expected function 76 (GSP_RM_CONTROL) (0x2080a0a4 0x2000).",
    145: "RLW_RXPIPE Nonfatal XC0 i0 Link {link:02d} " + _LINK_STATUS,
    149: "NETIR Fatal XC0 i0 Link {link:02d} " + _LINK_STATUS,
    154: "GPU recovery action changed from {old_action} to {new_action}",
}
RECOVERY_ACTIONS = (
    "0x0 (None)",
    "0x1 (GPU Reset Required)",
    "0x2 (Node Reboot Required)",
    "0x3 (Drain P2P)",
    "0x4 (Drain and Reset)",
)

_SXID = "nvidia-{target}: SXid (PCI:{address}): "
_AER = "{driver} {address}: "
_MLX5 = "mlx5_core {address}: "
MESSAGES = {
    "boot": (
        "Linux version {kernel} (simulated by railwatch)",
        "NVRM: loading NVIDIA UNIX Open Kernel Module  {version}  Release Build",
    ),
    "fallen": ("NVRM: GPU {address}: GPU has fallen off the bus.",),
    "probe-failed": (
        "NVRM: The NVIDIA GPU {address}\\x0aNVRM: (PCI ID: {pci_id}) installed in this system has\\x0a"
        "NVRM: fallen off the bus and is not responding to commands.",
        "nvidia: probe of {address} failed with error -1",
    ),
    "task-blocked": ("INFO: task nvidia-smi:3907 blocked for more than 122 seconds.",),
    "unloaded": ("nvidia-nvlink: Unregistered Nvlink Core, major device number 510",),
    "mismatch": (
        "NVRM: API mismatch: the client has the version 610.43.02, but\\x0a"
        "NVRM: this kernel module has the version {version}.",
    ),
    "sxid-fatal": (
        _SXID + "20034, Fatal, Link 48 LTSSM Fault Up",
        _SXID + "20034, Severity 1 Engine instance 48 Sub-engine instance 00",
        _SXID + "20034, Data {{0x10000000, 0x10000000, 0x00000000, 0x10000000, 0x00000000, 0x00000000}}",
    ),
    "sxid-nonfatal": (
        _SXID + "11012, Non-fatal, Link 32 Single bit ECC errors (First)",
        _SXID + "11012, Severity 0 Engine instance 32 Sub-engine instance 00",
    ),
    "sxid-thermal": (_SXID + "10004, NVSWITCH Temperature 102C | TSENSE WARN Threshold 102C",),
    "aer-correctable": (
        "pcieport {root_port}: AER: Correctable error message received from {address}",
        _AER + "PCIe Bus Error: severity=Correctable, type=Physical Layer, (Receiver ID)",
        _AER + "  device [{pci_id}] error status/mask=00000001/0000e000",
        _AER + "   [ 0] RxErr                  (First)",
    ),
    "aer-fatal": (
        "pcieport {root_port}: AER: Uncorrectable (Fatal) error message received from {address}",
        _AER + "PCIe Bus Error: severity=Uncorrectable (Fatal), type=Data Link Layer, (Receiver ID)",
        _AER + "  device [{pci_id}] error status/mask=00000010/00000000",
        _AER + "   [ 4] DLP                    (First)",
    ),
    "module-error": (
        _MLX5 + "mlx5_port_module_event:256:(pid 0): Port module event[error]: module 0, "
        "Cable error, High Temperature",
    ),
    "mlx5-probe-failed": (
        _MLX5 + "mlx5_function_enable:1164:(pid 8): Firmware over 120000 MS in pre-initializing state, "
        "aborting",
        _MLX5 + "probe_one:1952:(pid 8): mlx5_init_one failed with error code -110",
        "mlx5_core: probe of {address} failed with error -110",
    ),
    "firmware-fatal": (
        _MLX5 + "poll_health:803:(pid 0): Fatal error 1 detected",
        _MLX5 + "print_health_info:423:(pid 0): PCI slot is unavailable",
        _MLX5 + "mlx5_health_try_recover:335:(pid 11): handling bad device here",
    ),
    "firmware-recovered": (
        _MLX5 + "mlx5_health_try_recover:341:(pid 11): starting health recovery flow",
        _MLX5 + "health recovery succeeded",
    ),
    "replugged": (
        _MLX5 + "Port module event: module 0, Cable unplugged",
        _MLX5 + "Port module event: module 0, Cable plugged",
    ),
    "register-refused": (
        _MLX5 + "mlx5_cmd_out_err:835:(pid 18360): ACCESS_REG(0x805) op_mod(0x1) failed, "
        "status bad operation(0x2), syndrome (0x9a6171), err(-22)",
    ),
    "out-of-memory": ("Memory cgroup out of memory: Killed process {pid} ({command})",),
    "low-power": (
        _MLX5 + "mlx5_pcie_event:299:(pid 11): Detected insufficient power on the PCIe slot (27W).",
    ),
}


def xid_line(code: int, details: Mapping[str, object]) -> str:
    text = _XIDS.get(code, "Ch 00000000")
    if details["names_unknown_process"] and not text.startswith(_BY_PROCESS):
        text = "pid='<unknown>', name=<unknown>, " + text
    return f"NVRM: Xid (PCI:{str(details['address'])[:-2]}): {code}, {text.format_map(details)}"


class KernelLog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.clear()

    def clear(self) -> None:
        self._sequence = itertools.count()
        self._path.write_bytes(b"")

    def write(self, uptime: float, lines: Iterable[str]) -> None:
        records = [f"{_WARNING},{next(self._sequence)},{round(uptime * 1e6)},-;{line}\n" for line in lines]
        with self._path.open("ab", buffering=0) as log:
            log.write("".join(records).encode())
