"""The checks that only the cluster service can make: switches, cables, peers and its own sources."""
