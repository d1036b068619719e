"""What the parts of one running service share."""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import dataclass, field

from ..executors.executor import Executor
from ..inventory.hosts import Inventory
from ..settings import Settings
from ..store.database import Store


@dataclass
class Context:
    settings: Settings
    store: Store
    executor: Executor
    # Replaced whole when it has been read again.
    inventory: Inventory
    # How many were stored, duplicate or skipped.
    signals: Counter[str] = field(default_factory=Counter)
    # There may be work, so the dispatcher need not wait for its next look.
    nudged: threading.Event = field(default_factory=threading.Event)
    stopping: threading.Event = field(default_factory=threading.Event)
