"""Placement within one node: whole GPUs, MIG devices and time-sliced shares."""
