"""What has happened to each node and part: incidents, results of `verify` and releases, kept in SQLite."""
