"""Fetching a job's own records for `railwatch diagnose`."""
