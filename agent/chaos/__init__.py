"""Drills and the demo: scenarios, the ways to inject a fault, and the checks of what follows from it."""
