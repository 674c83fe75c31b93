"""Every setting, declared once as a dataclass field, and loaded from flags, variables and a file."""
