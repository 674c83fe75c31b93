"""What the agent costs in CPU and memory, in each of its configurations."""
