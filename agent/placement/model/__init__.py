"""What node and cluster placement both know of one node: links, rails, health, and its best GPUs.

A set of GPUs is a bit mask over `graph.gpus`, and one GPU is a single bit.
"""
