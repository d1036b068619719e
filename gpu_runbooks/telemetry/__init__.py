"""A node's history from Prometheus: metric trends, when a fault began, and why a job has slowed."""
