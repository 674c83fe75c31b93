"""A simulated machine's rtnetlink and ethtool netlink, served on a Unix socket."""
