"""The switch network as infiniband-diags sees it: scans and switch counters, for the cluster service."""
