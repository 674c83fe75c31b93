"""The switch fabric: scans, agents' graphs and declarations, joined into tiers, groups and cable states."""
