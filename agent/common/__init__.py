"""Plumbing that knows nothing of hardware: files, YAML, HTTP clients, sorting names and hiding secrets."""
