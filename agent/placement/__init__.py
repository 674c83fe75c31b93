"""Choosing GPUs, adapters and hosts for a job. Pure: graphs and requests in, documents out."""
