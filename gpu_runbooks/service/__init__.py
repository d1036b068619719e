"""The webhook service: the API, the workers and the periodic tasks."""
