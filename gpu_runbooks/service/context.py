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
    # Replaced as a whole at each reload.
    inventory: Inventory
    # How many signals were stored, dropped as duplicates, or skipped.
    signals: Counter[str] = field(default_factory=Counter)
    # Set when there may be work, to wake the dispatcher before its next poll.
    nudged: threading.Event = field(default_factory=threading.Event)
    stopping: threading.Event = field(default_factory=threading.Event)
