"""Jobs that are stalled or slow, from their GPUs' counters. An agent and the cluster service share it."""
