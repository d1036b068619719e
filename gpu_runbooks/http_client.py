"""An HTTP client for one of the site's monitoring servers."""

from __future__ import annotations

import httpx

from .settings.sections import Endpoint, read_secret, read_trust


def client_of(endpoint: Endpoint, section: str, path: str = "") -> httpx.Client:
    """`section` is the endpoint's key in the settings file, for error messages."""
    trust = read_trust(endpoint.ca_file, f"{section}.ca_file")
    client = httpx.Client(base_url=endpoint.url + path, timeout=10, verify=trust)
    if endpoint.token_file:
        client.headers["Authorization"] = f"Bearer {read_secret(endpoint.token_file, f'{section}.token_file')}"
    if endpoint.username and endpoint.password_file:
        client.auth = (endpoint.username, read_secret(endpoint.password_file, f"{section}.password_file"))
    return client
