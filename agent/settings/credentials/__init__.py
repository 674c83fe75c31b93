"""The files of certificates, passwords and tokens, in Prometheus's formats, reloaded when they change."""
