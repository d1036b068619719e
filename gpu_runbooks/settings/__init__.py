"""The runner's settings. Those of nodes and schedulers are inventory variables, so that every way in shares them."""

from .file import Settings, load
from .sections import Mode

__all__ = ["Mode", "Settings", "load"]
