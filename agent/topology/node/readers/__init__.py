"""One reader for each saved format of a node's topology."""
