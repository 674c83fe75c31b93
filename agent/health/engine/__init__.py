"""What the node's and the cluster's checks share: evidence, the finding tracker and counter windows."""
