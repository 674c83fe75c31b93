"""Draining Slurm's nodes, and writing its topology file."""
