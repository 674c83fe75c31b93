"""Metrics: how one is declared, and how a snapshot becomes Prometheus text or OTLP."""
