"""The cluster service: it watches every agent, joins their graphs with the fabric, and serves the result."""
