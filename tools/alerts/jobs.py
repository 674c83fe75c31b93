"""Alerts about a job rather than a part. They go to a receiver of their own, one for each job."""

CHECKS = "job_.+"
