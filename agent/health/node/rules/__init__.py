"""One rule for each area of a node. A rule turns readings and the graph into observations."""
