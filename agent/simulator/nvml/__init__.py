"""A Python stand-in for libnvidia-ml, which the real `pynvml` calls as it would the driver."""
