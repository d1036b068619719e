"""Who is signed in to the console. In the database, so that every replica knows, and signing out is final."""

from __future__ import annotations

from collections.abc import Collection
from datetime import timedelta

from sqlalchemy import delete, insert, select

from .book import Book
from .tables import sign_ins


class SignIns(Book):
    def add(self, proof: str, lasts: timedelta) -> None:
        self.connection.execute(delete(sign_ins).where(sign_ins.c.expires_at <= self.now))
        self.connection.execute(insert(sign_ins).values(proof=proof, expires_at=self.now + lasts))

    def find(self, proofs: Collection[str]) -> str | None:
        standing = sign_ins.c.proof.in_(proofs), sign_ins.c.expires_at > self.now
        found: str | None = self.connection.scalar(select(sign_ins.c.proof).where(*standing))
        return found

    def remove(self, proofs: Collection[str]) -> None:
        self.connection.execute(delete(sign_ins).where(sign_ins.c.proof.in_(proofs)))
