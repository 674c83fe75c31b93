"""The immutable values that collectors return. Captures store them, so a field's JSON key never changes."""
