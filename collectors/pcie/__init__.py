"""The PCIe tree above GPUs, NVSwitches and adapters: links, AER counts and ACS, from sysfs."""
