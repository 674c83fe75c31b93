"""The catalogue of a node agent's own metrics, one module for each subject."""
