"""Gives a settings file one state folder, where its `state_dir` would differ from login to login."""

from __future__ import annotations

import os
import pwd
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import BadInput

DATABASE_FILE = "gpu-runbooks.db"
# It outlasts the database, so that a lost one is not taken for a first start.
MARKER_FILE = "database.json"
UNDER_HOME = Path(".local/state/gpu-runbooks")


@dataclass(frozen=True)
class StateLink:
    """A symbolic link beside the settings file. The first command that stores anything makes it."""

    settings_file: Path
    # What `state_dir` comes to for this login, and where it is in another's home.
    own: Path
    under_home: Path = UNDER_HOME
    # The environment has named it, as the container's does for every login.
    is_named: bool = False

    @property
    def path(self) -> Path:
        """Another `~/FOLDER` in the settings has another link."""
        folder = "" if self.under_home == UNDER_HOME else f"-{'-'.join(self.under_home.parts)}"
        return self.settings_file.with_name(f".{self.settings_file.name}.state{folder}")

    @property
    def is_made(self) -> bool:
        return self.path.is_symlink()

    def folder(self) -> Path:
        if self.is_made:
            return self.path.parent / self.path.readlink()
        if self.is_named:
            return self.own
        # Root starts it where the file's owner can use it too.
        new = self._folder_of(self.settings_file.stat().st_uid) if os.geteuid() == 0 else None
        return next(iter(self._with_a_database()), new or self.own)

    def check_can_be_made(self) -> None:
        if len(found := self._with_a_database()) > 1:
            raise self._choose_between(*found[:2])
        if not os.access(self.path.parent, os.W_OK):
            raise BadInput(
                f"state_dir: {self.settings_file} names no folder that is the same for every login, and this login "
                f"may not write beside it. Add the service's folder to it; this login's is `state_dir: {self.own}`."
            )

    def make(self, folder: Path) -> None:
        try:
            self.path.symlink_to(folder.absolute())
        except OSError as error:
            if not self.is_made or self.folder() != folder.absolute():
                raise BadInput(f"state_dir: {self.path} cannot be made: {error.strerror}") from None

    def check_nothing_is_left_behind(self) -> None:
        """An earlier release kept this login's incidents in its own folder, and left no marker there."""
        folder = self.folder()
        if _has(self.own, DATABASE_FILE) and not _has(self.own, MARKER_FILE) and self.own.resolve() != folder.resolve():
            raise self._choose_between(folder, self.own)

    def _with_a_database(self) -> list[Path]:
        others = self._folder_of(self.settings_file.stat().st_uid), self._folder_of(os.environ.get("SUDO_USER", ""))
        folders = filter(None, (self.own, *others))
        return list({it.resolve(): it for it in folders if _has(it, DATABASE_FILE)}.values())

    def _folder_of(self, login: int | str) -> Path | None:
        """Of another login that has a home."""
        with suppress(KeyError):
            user = pwd.getpwuid(login) if isinstance(login, int) else pwd.getpwnam(login)
            if user.pw_uid != os.geteuid() and os.access(user.pw_dir, os.X_OK):
                return user.pw_dir / self.under_home
        return None

    def _choose_between(self, one: Path, other: Path) -> BadInput:
        return BadInput(
            f"state_dir: both {one} and {other} have a database. Set state_dir in {self.settings_file} to the one "
            "that the service has used, and repeat any pause that went to the other."
        )


def _has(folder: Path, name: str) -> bool:
    """As far as this login can see."""
    return os.access(folder / name, os.F_OK)
