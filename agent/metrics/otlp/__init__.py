"""Metrics and events as OTLP, pushed to a receiver or pulled by a client."""
