"""The node agent: the sampling loop, its state on disk, its HTTP API and its control socket."""
