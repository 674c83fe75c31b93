"""The catalogue of the cluster service's metrics, and the snapshot that they are read from."""
