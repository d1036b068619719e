"""Analysis of past incidents: import, replay, report and risk."""
