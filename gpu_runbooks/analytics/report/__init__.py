"""The report: repair times, GPU-hours lost and their cost."""
