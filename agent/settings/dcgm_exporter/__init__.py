"""dcgm-exporter's command line, and the agent's settings that it stands for."""
