"""The soak test: the real agent through days of simulated faults, measured for growth."""
