"""The state and pause frames of the RDMA ports' network interfaces, over netlink."""
