"""Worker processes, for calls into a driver that may never return: the worker's side and the agent's."""
