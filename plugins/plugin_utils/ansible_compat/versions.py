"""The ansible-core releases that our uses of its private parts are tested on. tests/packaging installs both ends."""

from __future__ import annotations

from ansible import release

OLDEST, NEWEST = "2.18", "2.22"


def installed() -> str:
    return str(release.__version__)


def is_tested() -> bool:
    """On any other release, each speed-up gives way to Ansible's ordinary path."""
    return _minor(OLDEST) <= _minor(installed()) <= _minor(NEWEST)


def _minor(version: str) -> list[int]:
    return [int(number) for number in version.split(".")[:2]]
