"""The credentials file: each name's roles, and a hash of its token."""

import hashlib
import logging
import os
import secrets
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from damstream.errors import InputError, writing_to
from damstream.writers.atomic import write_whole

log = logging.getLogger(__name__)

Role = Literal["read", "send", "operate"]

LONGEST_NAME = 200


class Credential(Struct, forbid_unknown_fields=True):
    roles: list[Role]
    sha256: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")] | None = None  # None for one who comes only through a proxy


def new_token() -> str:
    """160 random bits. No search can find those from their hash, so the hash needs no salt and need not be slow."""
    return secrets.token_hex(20)


def digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def is_name(text: str) -> bool:
    return 0 < len(text) <= LONGEST_NAME and text.isprintable() and text == text.strip()


def allows(roles: Collection[Role], needed: Role) -> bool:
    return needed in roles or "operate" in roles


def read_credentials(path: Path) -> dict[str, Credential]:
    try:
        credentials = msgspec.json.decode(path.read_bytes(), type=dict[str, Credential])
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}); `damstream credentials add` makes it") from error
    except ValueError as error:
        raise InputError(f"{path} is not a credentials file: {error}") from error
    for name in credentials:
        if not is_name(name):
            raise InputError(f"{path} has the name {name!r}; a name is 1 to {LONGEST_NAME} printable characters")
    return credentials


def write_credentials(path: Path, credentials: Mapping[str, Credential]) -> None:
    """The file keeps its owner and mode, so that a service under another user can still read it."""
    with writing_to(path):
        before = path.stat() if path.exists() else None
        write_whole(path.resolve(), msgspec.json.format(msgspec.json.encode(credentials)), b"\n")
        if before:
            path.chmod(before.st_mode)
            if sys.platform != "win32":
                with suppress(PermissionError):  # only root may give a file away
                    os.chown(path, before.st_uid, before.st_gid)


class CredentialsFile:
    """The file of a running service, which is read again whenever it changes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._version = self._stat()
        self._credentials = read_credentials(path)
        self.problem: str | None = None

    def current(self) -> Mapping[str, Credential]:
        """The file's credentials, or its last good ones: a slip in editing must not shut out every logger."""
        if (version := self._stat()) != self._version:
            self._version = version
            try:
                self._credentials, self.problem = read_credentials(self._path), None
            except InputError as error:
                self.problem = f"The credentials last read stay in force, because {error}."
                log.error("%s", self.problem)
        return self._credentials

    def _stat(self) -> tuple[int, int, int] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_ctime_ns
