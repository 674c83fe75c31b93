"""GPUs, NVSwitches and health watches from a DCGM host engine, through libdcgm in a worker process."""
