"""Diagnoses from what a job itself recorded: PyTorch's flight recorder, NCCL's RAS, and NCCL's log.

All of it is a tenant's input.
"""
