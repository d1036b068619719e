"""The runner: picks a runbook from a diagnosis, runs it and records what happened."""
