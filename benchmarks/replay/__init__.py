"""Replays jobs and faults on a modelled cluster, to compare placement policies."""
