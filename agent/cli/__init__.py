"""The `railwatch` command: a module for each subcommand, which imports what is heavy only when it runs."""
