"""Xid, SXid, AER and mlx5 events, from /dev/kmsg or a saved log."""
