"""What a running service says of itself, since it may have started with other settings than the file has now."""

from __future__ import annotations

from datetime import timedelta

from sqlalchemy import select, update

from ..settings import Settings
from .book import Book
from .tables import identity

RENEW_EVERY_SECONDS = 20


class Presence(Book):
    def note(self, settings: Settings | None) -> None:
        """None when it stops."""
        modes = settings and settings.model_dump(mode="json", include={"mode", "modes"})
        self.connection.execute(update(identity).values(served_at=self.now, service_modes=modes))

    def as_served(self, settings: Settings) -> Settings:
        """With the modes of the running service, if there is one."""
        is_fresh = identity.c.served_at > self.now - timedelta(seconds=3 * RENEW_EVERY_SECONDS)
        if not (modes := self.connection.scalar(select(identity.c.service_modes).where(is_fresh))):
            return settings
        served = Settings.model_validate(modes)
        return settings.model_copy(update={"mode": served.mode, "modes": served.modes})
