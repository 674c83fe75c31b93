"""What the NVML and DCGM collectors share: the inventory, the workers' reports and unit conversions."""
