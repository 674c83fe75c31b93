"""The link graph of a node and the switch fabric of a cluster: pure values, built from readings and files."""
