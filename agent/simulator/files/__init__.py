"""The sysfs and procfs trees of a simulated machine, and how they are kept on disk."""
