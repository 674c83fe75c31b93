"""Recording what a machine answers, and replaying it in the place of hardware."""
