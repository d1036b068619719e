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
    # The settings, the executor and the inventory are each replaced as a whole at a reload.
    settings: Settings
    store: Store
    executor: Executor
    inventory: Inventory
    # How many signals were stored, dropped as duplicates, or skipped.
    signals: Counter[str] = field(default_factory=Counter)
    # Set when there may be work, to wake the dispatcher before its next poll.
    nudged: threading.Event = field(default_factory=threading.Event)
    stopping: threading.Event = field(default_factory=threading.Event)
    # Set at a stop and at a reload, which puts a new one here. The workers that began before then hand over.
    handing_over: threading.Event = field(default_factory=threading.Event)
    # Why the settings file is not the one in force, if it is not.
    settings_problem: str = ""
