"""A simulated fleet on loopback: real agents and a real cluster service, on simulated hosts and switches."""
