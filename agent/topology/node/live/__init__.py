"""The steps that turn readings into vertices and edges, and judge each link against what is expected."""
