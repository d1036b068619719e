"""Figures from past incidents: import, replay, report and risk."""
