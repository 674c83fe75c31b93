"""What the collectors and the agent share: errors, clocks, back-off, bytes to text, running a program."""
