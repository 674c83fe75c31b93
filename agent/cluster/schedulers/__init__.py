"""Adapters for Kubernetes and Slurm, and the policy on excluding nodes that both follow."""
