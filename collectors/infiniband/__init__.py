"""InfiniBand, RoCE and EFA adapters, with their ports and counters, from /sys/class/infiniband."""
