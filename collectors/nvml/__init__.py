"""GPUs through NVML in a worker process, and the recording and replay of the driver's answers."""
