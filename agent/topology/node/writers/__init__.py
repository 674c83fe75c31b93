"""One writer for each output format of a node's graph."""
