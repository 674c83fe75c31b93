"""Simulated machines beneath the real collectors: their hardware, load and faults."""
