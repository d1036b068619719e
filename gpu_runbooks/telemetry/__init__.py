"""What Prometheus remembers of a node: trends, when a fault began, and why a job has slowed."""
