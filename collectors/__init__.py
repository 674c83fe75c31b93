"""Hardware and host in, typed readings out. Nothing here imports the agent, names a metric or judges."""
