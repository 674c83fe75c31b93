"""The documents that the cluster service's web page draws."""
