"""One node's link graph: building it, what is expected of it, and the paths, rails and roles in it."""
