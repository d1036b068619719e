"""Parses payloads and webhook bodies into signals about inventory nodes."""
