"""The runner's settings. Node and scheduler settings are inventory variables, so that runs by hand share them."""

from .file import Settings, load
from .sections import Mode

__all__ = ["Mode", "Settings", "load"]
