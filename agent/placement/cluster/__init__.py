"""Placement over a fleet: hosts in rank order, repair of running jobs, and node scores."""
