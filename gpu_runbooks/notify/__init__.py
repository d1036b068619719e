"""Notifications to people, and silences in Alertmanager."""
