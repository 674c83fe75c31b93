"""Judges readings and graphs, and gives findings. Values and times in, values out: no I/O."""
