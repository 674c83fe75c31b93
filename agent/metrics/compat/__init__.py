"""The series of dcgm-exporter and node_exporter, under their names and labels, for existing dashboards."""
