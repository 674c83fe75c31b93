"""One module for each tool: how it is run, and how its output is read."""
