"""The agent, the cluster service and the commands. docs/architecture.md has the layers."""
