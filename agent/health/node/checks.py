"""Every check, declared once. Findings, alert rules, runbooks and drills are all made from this table."""

from collections.abc import Mapping

from ..engine.check import AT_ONCE, RECABLE, Area, Check, Effect
from ..finding import Severity

_ON_RESET = "On a reset, a reboot, a new card, or `railwatch accept`."
_ON_REPAIR = "On repair, or on `railwatch accept`."
_WHEN_QUIET = "After `quiet` without a recurrence."
_AFTER_EVENT = "After `event_quiet` without a recurrence, or on a reset, a reboot or `railwatch accept`."
_AFTER_TREND = "After `trend_window` without further growth, or on `railwatch accept`."
_ON_NEW_CARD = "When the GPU is replaced, or on `railwatch accept`."
_RESET = "Drain the GPU, then run `railwatch release`, `nvidia-smi --gpu-reset` and `railwatch attach`."
_REPLACE = "Drain the node, run NVIDIA's field diagnostic, and have the GPU replaced."
_XID_LOG = "dmesg --ctime | grep 'NVRM: Xid'"
_SXID_LOG = "dmesg --ctime | grep SXid"
_COUNTERS = "grep -r . /sys/class/infiniband/ADAPTER/ports/PORT/counters"

_OF_SICK_GPU = ("gpu_recovery_needed", "gpu_xid_warning", "gpu_slow")
_OF_STOPPED_GPU = (
    *_OF_SICK_GPU,
    *("gpu_missing", "gpu_xid_critical", "nvlink_down", "nvlink_errors", "fabric_not_ready"),
    *("fabric_degraded", "fabric_unhealthy"),
)
_OF_DRIVER = ("gpu_hung", "gpu_missing")
_OF_NVSWITCH = (
    "nvlink_down",
    "fabric_not_ready",
    "fabric_degraded",
    "fabric_unhealthy",
    "gpu_recovery_needed",
    "gpu_xid_warning",
)
_OF_BUS = ("pcie_link_degraded", "pcie_errors", "pcie_fatal_error")
_OF_ADAPTER = (
    *("port_down", "port_slow", "port_flapping", "port_errors", "port_bad_gid", "port_congested"),
    *("secondary_port_fault", "adapter_error"),
)

_WARNING, _CRITICAL = Severity.WARNING, Severity.CRITICAL
_NONE, _DEGRADES, _FAILS = Effect.NONE, Effect.DEGRADES, Effect.FAILS

# fmt: off
_TABLE = (
    Check("driver_not_loaded", Area.GPU, _CRITICAL, _FAILS, "The NVIDIA driver is not loaded",
          "The node has GPUs, but no kernel module drives them. A kernel upgrade is the usual cause.",
          "cat /proc/driver/nvidia/version",
          "Run `modprobe nvidia`. If it fails, rebuild the driver for the running kernel.",
          AT_ONCE, inhibits=_OF_DRIVER, fleet_wide=True),
    Check("driver_mismatch", Area.GPU, _CRITICAL, _FAILS, "The NVIDIA library and kernel module differ",
          "The driver's packages were upgraded under a loaded module. Running jobs continue, and new ones "
          "fail.",
          "nvidia-smi",
          "Drain the node and reboot it, or put the earlier packages back.",
          AT_ONCE, inhibits=_OF_DRIVER, fleet_wide=True),
    Check("driver_hung", Area.GPU, _CRITICAL, _FAILS, "The NVIDIA driver does not answer",
          "Calls into the driver block for every GPU, so jobs can neither start nor end.",
          "timeout 20 nvidia-smi",
          "Save the kernel log, then drain the node and reboot it.",
          AT_ONCE, inhibits=_OF_DRIVER),
    Check("gpu_lost", Area.GPU, _CRITICAL, _FAILS, "A GPU has fallen off the bus",
          "The driver can no longer reach the GPU (Xid 79). Every job on it is dead.",
          "nvidia-smi --list-gpus",
          "Drain the node and reboot it. If it happens again, have the GPU's seating and power inspected.",
          "When the lost GPU answers again, or on a reboot, a new card or `railwatch accept`.",
          inhibits=(*_OF_STOPPED_GPU, *_OF_BUS, "gpu_hung"),
          inhibits_elsewhere=("driver_hung", "gpu_hung", "nvswitch_sxid_critical", "nvswitch_sxid_warning",
          *_OF_NVSWITCH),
          aggregates=True, acceptable=True),
    Check("gpu_hung", Area.GPU, _CRITICAL, _FAILS, "A GPU does not answer",
          "Calls on this GPU block, or its firmware has timed out or crashed (Xid 119, 120).",
          "timeout 20 nvidia-smi --id=GPU",
          f"{_RESET} Reboot if the reset hangs too.",
          "When it answers again and the driver asks for no recovery. After an Xid, also as "
          "for `gpu_xid_critical`.",
          inhibits=_OF_STOPPED_GPU, aggregates=True),
    Check("gpu_missing", Area.GPU, _CRITICAL, _FAILS, "A GPU is missing",
          "The driver lists fewer GPUs than this node had before, has on its bus, or is configured to have.",
          "lspci -d 10de: && nvidia-smi --list-gpus",
          "Power-cycle the node. If the GPU is still missing, have it reseated or replaced.",
          _ON_REPAIR, inhibits=_OF_BUS, aggregates=True, acceptable=True),
    Check("gpu_ecc_uncorrectable", Area.GPU, _CRITICAL, _FAILS, "Uncorrectable GPU memory error",
          "ECC found an error that it could not correct (Xid 48, 95, 140). The memory is "
          "unsafe until a reset.",
          "nvidia-smi --id=GPU --query --display=ECC",
          _RESET, _ON_RESET, inhibits=(*_OF_SICK_GPU, "gpu_xid_critical", "gpu_remap_pending")),
    Check("gpu_remap_failed", Area.GPU, _CRITICAL, _FAILS, "GPU memory can no longer be repaired",
          "A bad memory row could not be remapped (Xid 64). This qualifies the GPU for an RMA.",
          "nvidia-smi --id=GPU --query --display=ROW_REMAPPER",
          _REPLACE, _ON_NEW_CARD, acceptable=True,
          inhibits=(*_OF_SICK_GPU, "gpu_ecc_uncorrectable", "gpu_remap_pending", "gpu_spare_rows_low")),
    Check("gpu_sram_threshold", Area.GPU, _CRITICAL, _FAILS, "Too many GPU SRAM errors",
          "Uncorrectable errors in on-chip memory have passed NVIDIA's threshold for an RMA.",
          "nvidia-smi --id=GPU --query --display=ECC",
          _REPLACE, _ON_NEW_CARD, inhibits=(*_OF_SICK_GPU, "gpu_ecc_uncorrectable"), acceptable=True),
    Check("gpu_xid_critical", Area.GPU, _CRITICAL, _FAILS, "A GPU reported a fatal error",
          "The driver logged an Xid that leaves the GPU unusable until it is reset.",
          _XID_LOG, _RESET, _ON_RESET, inhibits=_OF_SICK_GPU, aggregates=True),
    Check("gpu_recovery_needed", Area.GPU, _CRITICAL, _FAILS, "The driver asks for a GPU to be recovered",
          "The driver's recovery action for the GPU is a reset or a reboot (Xid 154). It will not run work "
          "until that is done.",
          "nvidia-smi --id=GPU --query | grep 'Recovery Action'",
          _RESET, "When the driver's recovery action is none again.",
          inhibits=("gpu_xid_warning", "gpu_remap_pending", "gpu_slow"), aggregates=True),
    Check("gpu_remap_pending", Area.GPU, _WARNING, _DEGRADES, "A GPU memory repair waits for a reset",
          "A bad row or page is marked for replacement (Xid 63), which takes effect at the next reset.",
          "nvidia-smi --id=GPU --query --display=ROW_REMAPPER,PAGE_RETIREMENT",
          "Reset the GPU when it is next idle.", "When the reset has applied the repair.",
          inhibits=("gpu_xid_warning",)),
    Check("gpu_xid_warning", Area.GPU, _WARNING, _NONE, "A GPU reported a non-fatal error",
          "The driver logged an Xid that points at hardware but needs no reset, or one that "
          "is not in the table.",
          _XID_LOG, "If it recurs on this GPU under different jobs, run `dcgmi diag --run 3` on it.",
          _AFTER_EVENT, aggregates=True),
    Check("gpu_inforom_corrupt", Area.GPU, _WARNING, _NONE, "A GPU's InfoROM is corrupt",
          "DCGM finds a wrong checksum in the flash that holds the GPU's settings and its record of bad "
          "memory.",
          "nvidia-smi --id=GPU", "Have the InfoROM flashed again, or the GPU replaced.", _ON_REPAIR,
          inhibits=("gpu_xid_warning",), acceptable=True),
    Check("gpu_thermal_slowdown", Area.GPU, _CRITICAL, _DEGRADES, "A GPU is slowed by heat",
          "The hardware has cut the GPU's clocks by half or more to protect it. The whole job waits for it.",
          "nvidia-smi --id=GPU --query --display=TEMPERATURE,PERFORMANCE",
          "Check fans, coolant and inlet temperature. If one GPU alone is hot, have its heat sink inspected.",
          _WHEN_QUIET, inhibits=("gpu_thermal_capped", "gpu_hot", "gpu_slow", "gpu_hw_slowdown"),
          aggregates=True, over_time=True),
    Check("gpu_power_brake", Area.GPU, _CRITICAL, _DEGRADES, "A GPU is slowed by the power brake",
          "The chassis is short of power, and has signalled the GPU to cut its clocks by half or more.",
          "nvidia-smi --id=GPU --query --display=PERFORMANCE",
          "Check the power supplies and their feeds in the BMC's event log.",
          _WHEN_QUIET, inhibits=("gpu_slow", "gpu_hw_slowdown"), aggregates=True, over_time=True),
    Check("gpu_hw_slowdown", Area.GPU, _CRITICAL, _DEGRADES, "A GPU is slowed by its hardware",
          "The hardware has at least halved the GPU's clocks, and names neither heat nor the power brake.",
          "nvidia-smi --id=GPU --query --display=PERFORMANCE,POWER,TEMPERATURE",
          "Check the GPU's power cables, the supplies and the BMC's event log, then power-cycle the node.",
          _WHEN_QUIET, inhibits=("gpu_slow",), aggregates=True, over_time=True),
    Check("gpu_thermal_capped", Area.GPU, _WARNING, _DEGRADES, "A GPU stays at its temperature limit",
          "The driver keeps lowering the clocks to hold the GPU or its memory at the "
          "highest allowed temperature.",
          "nvidia-smi --id=GPU --query --display=TEMPERATURE,PERFORMANCE",
          "Check airflow and inlet temperature.", _WHEN_QUIET, inhibits=("gpu_hot", "gpu_slow"),
          aggregates=True, over_time=True),
    Check("gpu_hot", Area.GPU, _WARNING, _NONE, "A GPU runs hotter than the others",
          "It is much hotter than GPUs of its model that draw the same power, so its cooling is failing.",
          "nvidia-smi --query-gpu=index,temperature.gpu,power.draw --format=csv",
          "Have its heat sink and airflow inspected at the next maintenance.",
          "After `quiet`, once it matches the other GPUs under load.", acceptable=True,
          over_time=True),
    Check("gpu_slow", Area.GPU, _WARNING, _DEGRADES, "A GPU runs slower than the others",
          "Its clock is far below that of equally busy GPUs of its model. A job runs at its "
          "slowest GPU's pace.",
          "nvidia-smi --query-gpu=index,clocks.sm,utilization.gpu,power.limit --format=csv",
          "Undo any locked clock or lowered power limit. Otherwise reset the GPU and run "
          "`dcgmi diag --run 3`.",
          "After `quiet`, once it matches the other GPUs under load.", acceptable=True,
          over_time=True),

    Check("nvswitch_down", Area.NVLINK, _CRITICAL, _FAILS, "An NVSwitch is down",
          "The switch has left the PCI bus, or every link to it is down.",
          "lspci -d 10de::0680 && nvidia-smi nvlink --status",
          "Drain the node and power-cycle it. If the switch stays down, the GPU baseboard needs service.",
          _ON_REPAIR, inhibits=("nvswitch_sxid_critical", "nvswitch_sxid_warning", *_OF_BUS),
          inhibits_elsewhere=_OF_NVSWITCH, acceptable=True),
    Check("nvswitch_sxid_critical", Area.NVLINK, _CRITICAL, _FAILS, "An NVSwitch reported a fatal error",
          "The driver logged a fatal SXid. Jobs that send traffic through the switch fail.",
          _SXID_LOG, "Drain the node and reboot it. If it happens again, the GPU baseboard needs service.",
          "On a reboot, or on `railwatch accept`.", inhibits=("nvswitch_sxid_warning",),
          inhibits_elsewhere=_OF_NVSWITCH),
    Check("nvswitch_sxid_warning", Area.NVLINK, _WARNING, _NONE,
          "An NVSwitch reported a non-fatal error",
          "The driver logged an SXid such as a thermal event or a burst of link errors.",
          _SXID_LOG, "Check the node's cooling. If it recurs, reboot at the next maintenance.", _AFTER_EVENT),
    Check("nvswitch_hot", Area.NVLINK, _WARNING, _DEGRADES, "An NVSwitch is too hot",
          "DCGM reads a temperature at or above the switch's slowdown limit, or above `nvswitch_celsius` "
          "where it gives none. Hotter still, the switch shuts down.",
          "railwatch metrics | grep railwatch_nvswitch_temperature_celsius",
          "Check fans, coolant and inlet temperature.", _WHEN_QUIET, inhibits=("nvswitch_sxid_warning",)),
    Check("imex_unhealthy", Area.NVLINK, _WARNING, _NONE, "The IMEX domain is unhealthy",
          "DCGM finds the IMEX daemon not ready, or its domain down or degraded. Jobs that share memory over "
          "NVLink with the missing nodes fail; jobs within this node do not.",
          "nvidia-imex-ctl -N", "Start nvidia-imex on the nodes that are not ready.", AT_ONCE,
          fleet_wide=True),
    Check("nvlink_down", Area.NVLINK, _CRITICAL, _DEGRADES, "NVLinks are down",
          "A GPU has fewer working links than its model or the other GPUs have, or than it had before, or "
          "one failed (Xid 74).",
          "nvidia-smi nvlink --status --id=GPU",
          f"{_RESET} If links stay down, have the GPU or its bridge reseated.",
          "When the links are up again, or on `railwatch accept`. After an Xid, also as for "
          "`gpu_xid_critical`.",
          inhibits=("nvlink_errors", "fabric_degraded", "fabric_unhealthy", "gpu_recovery_needed",
          "gpu_xid_warning"),
          inhibits_elsewhere=("nvswitch_sxid_warning",), aggregates=True),
    Check("nvlink_errors", Area.NVLINK, _WARNING, _DEGRADES, "An NVLink has many errors",
          "The link is up, but corrupts and resends data, or its bit error ratio is too high. If the "
          "component is `node`, the driver logged that it could not detect a GPU's links.",
          "nvidia-smi nvlink --errorcounters --id=GPU",
          "Reset the GPU when it is next idle. If the errors return, have it or its bridge reseated.",
          _WHEN_QUIET, inhibits=("nvlink_errors_rising",), over_time=True),
    Check("fabric_not_ready", Area.NVLINK, _CRITICAL, _FAILS, "A GPU has not joined the NVLink fabric",
          "Its registration with Fabric Manager has not completed, or has failed, so CUDA "
          "does not start on it.",
          "nvidia-smi --query | grep -A 4 '^ *Fabric'",
          "Check that nvidia-fabricmanager runs and matches the driver's version, and restart it.",
          AT_ONCE, inhibits=("nvlink_down", "fabric_degraded"), aggregates=True, fleet_wide=True),
    Check("fabric_unhealthy", Area.NVLINK, _CRITICAL, _FAILS, "The NVLink fabric is unhealthy",
          "The fabric reports an unhealthy route or a wrong configuration, or a recovery that does not end.",
          "nvidia-smi --query | grep -A 12 '^ *Fabric'",
          "Read Fabric Manager's log, and check the NVLink switch trays and the GPU's partition. Then reset "
          "the GPU.",
          AT_ONCE, inhibits=("fabric_degraded",), aggregates=True, fleet_wide=True),
    Check("fabric_degraded", Area.NVLINK, _WARNING, _DEGRADES, "The NVLink fabric is degraded",
          "The fabric gives this GPU less than its full bandwidth or is recovering a route, or the driver "
          "asks for peer-to-peer traffic to be drained or for the IMEX domain to be recovered.",
          "nvidia-smi --query | grep -A 12 '^ *Fabric'",
          "Check the rack's NVLink switch trays and cable cartridges.", AT_ONCE, aggregates=True,
          fleet_wide=True),

    Check("pcie_link_degraded", Area.PCIE, _WARNING, _DEGRADES, "A PCIe link is narrow or slow",
          "A link on the path of a GPU or adapter has trained below what both of its ends can do.",
          "lspci -vv -s ADDRESS | grep -E 'LnkCap:|LnkSta:'",
          "Power-cycle the node. If the link stays as it is, have the card or riser reseated.", _ON_REPAIR),
    Check("pcie_errors", Area.PCIE, _WARNING, _DEGRADES, "A PCIe link has many errors",
          "The link resends packets or reports errors at a high rate, which often precedes "
          "the loss of a device.",
          "grep . /sys/bus/pci/devices/ADDRESS/aer_dev_*",
          "Have the card or riser reseated at the next maintenance.", _WHEN_QUIET, over_time=True),
    Check("pcie_fatal_error", Area.PCIE, _WARNING, _DEGRADES, "A PCIe link had a fatal error",
          "The kernel had to reset the link. The device came back, but its work in flight was lost.",
          "dmesg --ctime | grep -E 'AER|PCIe Bus Error'",
          "Reboot the node when it is next idle. If it happens again, have the card reseated.",
          _AFTER_EVENT, inhibits=("pcie_errors",)),
    Check("pcie_acs_redirect", Area.PCIE, _WARNING, _NONE, "ACS sends peer traffic through the CPU",
          "A PCIe switch redirects traffic between its devices to the root complex, which slows GPUDirect.",
          "lspci -vv | grep ACSCtl",
          "On bare metal, turn ACS off in the firmware. Where virtual machines need it, accept the finding.",
          _ON_REPAIR, acceptable=True, fleet_wide=True),

    Check("adapter_missing", Area.NETWORK, _CRITICAL, _FAILS, "A network adapter is missing",
          "An HCA that jobs need is gone, or its card is on the PCI bus with no RDMA device.",
          "ibv_devices && lspci -d 15b3:",
          "Look for firmware errors in the kernel log, then power-cycle the node. If the HCA is still "
          "missing, replace it.",
          _ON_REPAIR, inhibits=(*_OF_ADAPTER, *_OF_BUS), aggregates=True, acceptable=True),
    Check("adapter_failed", Area.NETWORK, _CRITICAL, _FAILS, "A network adapter's firmware has failed",
          "The driver logged a fatal error of an HCA that jobs need, and no recovery. Its ports may "
          "still read as active.",
          "devlink health show pci/ADDRESS reporter fw_fatal",
          "Run `devlink health recover pci/ADDRESS reporter fw_fatal`. If that fails, power-cycle the node.",
          "When the driver logs a recovery, on a reboot or a new card, or on `railwatch accept`.",
          inhibits=(*_OF_ADAPTER, *_OF_BUS, "adapter_missing"), aggregates=True),
    Check("adapter_error", Area.NETWORK, _WARNING, _NONE, "A network adapter reported an error",
          "Its driver logged trouble with the cable module, slot power, temperature or firmware.",
          "dmesg --ctime | grep mlx5_core",
          "Read the kernel's message, and check the part that it names.", _AFTER_EVENT),
    Check("port_down", Area.NETWORK, _CRITICAL, _FAILS, "A network port is down",
          "A port that should be cabled has no link. Jobs on its rail fail.",
          "ibstat ADAPTER", f"Check the switch port. {RECABLE}",
          "When it has been up for `port_recovery` (`quiet` if flapping), or on `railwatch accept`.",
          inhibits=("port_slow", "port_errors", "port_bad_gid", "port_congested"), aggregates=True),
    Check("port_slow", Area.NETWORK, _CRITICAL, _DEGRADES, "A network port is slower than expected",
          "The link trained with fewer lanes or at a lower speed, and caps every job that uses its rail.",
          "ibstatus ADAPTER", RECABLE, _ON_REPAIR, inhibits=("port_congested",)),
    Check("secondary_port_fault", Area.NETWORK, _WARNING, _DEGRADES, "A secondary port is down or slow",
          "Jobs can do without it: it is for management, one leg of a bond, or one of several storage or "
          "front-end ports. Its adapter may also be gone.",
          "ibstatus ADAPTER", f"Check the switch port. {RECABLE}", "As `port_down` and `port_slow` do."),
    Check("port_count_low", Area.NETWORK, _CRITICAL, _DEGRADES, "Fewer ports are cabled than configured",
          "The node has fewer cabled ports than `--expect-ports`, and has never shown the others.",
          "ibstat | grep -E \"^CA |State:\"", "Find the missing HCA or cable.", AT_ONCE),
    Check("port_flapping", Area.NETWORK, _WARNING, _DEGRADES, "A network port keeps going down",
          "The link has dropped several times within `flap_window`.",
          "cat /sys/class/infiniband/ADAPTER/ports/PORT/counters/link_downed", RECABLE, _WHEN_QUIET,
          over_time=True),
    Check("subnet_manager_missing", Area.NETWORK, _CRITICAL, _FAILS, "No subnet manager answers",
          "InfiniBand ports have a link, but no subnet manager has made them active.",
          "sminfo", "Start the fabric's subnet manager (opensm, UFM or a switch's own), or restart it.",
          AT_ONCE, fleet_wide=True),
    Check("port_errors", Area.NETWORK, _WARNING, _DEGRADES, "A network port has many errors",
          "The link is up, but damages or drops packets.", _COUNTERS, RECABLE, _WHEN_QUIET,
          inhibits=("port_errors_rising",), over_time=True),
    Check("port_counter_saturated", Area.NETWORK, _WARNING, _NONE, "A port's counter is saturated",
          "The counter has reached its maximum, so further errors are not counted.", _COUNTERS,
          "Clear the counters with `perfquery --Reset_only --Ca ADAPTER --Port PORT`, and "
          "see if they rise again.",
          "When the counter is cleared, or on `railwatch accept`.", acceptable=True),
    Check("port_bad_gid", Area.NETWORK, _WARNING, _DEGRADES, "An active port has no address",
          "The first entry of its GID table is empty, so connections that use it fail.",
          "cat /sys/class/infiniband/ADAPTER/ports/PORT/gids/0",
          "Take the port's interface down and up. If that does not help, reload its driver.",
          _ON_REPAIR, acceptable=True),
    Check("port_congested", Area.NETWORK, _WARNING, _NONE, "A network port stays congested",
          "For `sustained`, the port has waited to send, or has been paused or told to slow down.",
          "grep -r . /sys/class/infiniband/ADAPTER/ports/PORT/{counters,hw_counters} | grep -E 'wait|cnp'",
          "Look for a slow receiver, a failed uplink, or jobs that share an uplink.", _WHEN_QUIET,
          fleet_wide=True, over_time=True),

    Check("gpu_spare_rows_low", Area.WEAR, _WARNING, _NONE, "A GPU is running out of spare memory",
          "A memory bank has at most one spare row left, or many pages are retired. The "
          "next repair may fail.",
          "nvidia-smi --id=GPU --query --display=ROW_REMAPPER,PAGE_RETIREMENT",
          "Plan to replace the GPU.", _ON_NEW_CARD, acceptable=True),
    Check("gpu_memory_errors_rising", Area.WEAR, _WARNING, _NONE, "Corrected GPU memory errors are rising",
          "ECC corrects errors at a high or growing rate. No data is harmed yet.",
          "nvidia-smi --id=GPU --query --display=ECC",
          "Reset the GPU and run `dcgmi diag --run 3` at the next maintenance.", _AFTER_TREND,
          over_time=True),
    Check("nvlink_errors_rising", Area.WEAR, _WARNING, _NONE, "An NVLink's errors are rising",
          "The link's errors are still few, but grow from day to day.",
          "nvidia-smi nvlink --errorcounters --id=GPU",
          "Have the GPU or its bridge reseated at the next maintenance.", _AFTER_TREND, over_time=True),
    Check("port_errors_rising", Area.WEAR, _WARNING, _NONE, "A network port's errors are rising",
          "The link's errors are still few, but grow from day to day, as they do when optics age.", _COUNTERS,
          "Clean or replace the cable at the next maintenance.", _AFTER_TREND, over_time=True),

    Check("workload_misaligned", Area.WORKLOADS, _WARNING, _NONE, "A workload runs far from its GPU",
          "Its CPUs, memory or HCA are on another socket than its GPU, so its traffic crosses "
          "between sockets. The hardware is sound.",
          "railwatch check; railwatch topology",
          "Bind the workload as the finding says.", AT_ONCE, fleet_wide=True),

    Check("collector_failing", Area.AGENT, _WARNING, _NONE, "The agent cannot read part of the node",
          "A collector fails, or it or a GPU does not answer in time, so faults there would go unseen.",
          "railwatch status",
          "Fix the cause that `railwatch status` gives, such as a mount or a permission.",
          AT_ONCE, fleet_wide=True),
)
# fmt: on
CHECKS: Mapping[str, Check] = {check.name: check for check in _TABLE}
