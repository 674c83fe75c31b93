"""One node's checks: their table, the rules that observe them, latched events and the state file."""
