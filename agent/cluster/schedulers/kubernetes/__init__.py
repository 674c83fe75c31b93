"""The kube-scheduler extender, and the controller that labels and taints Nodes."""
