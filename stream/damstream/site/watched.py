"""A site file that is read again when it, or one of its point tables, has changed."""

from pathlib import Path

from damstream.clock import FOREVER, wall
from damstream.errors import InputError
from damstream.site.file import load_site
from damstream.types.site import Site

POLL = 0.25  # seconds. Files are polled, because mounted volumes and network shares send no change events

_Stamp = tuple[int, ...]  # empty for a file that is not there


class SiteFile:
    """A site that a service is given. This one stays as it is.

    `written` is when it was last saved. `only_copy` says that no other process can bring the service another.
    """

    name = "the site file"
    problem: str | None = None  # why `site` is not what the file now says

    def __init__(self, site: Site, written: int = FOREVER, *, only_copy: bool = False) -> None:
        # A time in the future would let it displace every later file, again and again.
        self.site, self.written, self.only_copy = site, min(written, wall()), only_copy

    def poll(self) -> bool:
        """Whether it has been read again, rightly or wrongly."""
        return False


class WatchedFile(SiteFile):
    """Raises InputError if the file is wrong at first."""

    def __init__(self, path: Path, *, only_copy: bool = False) -> None:
        self._path, self.name = path, str(path)
        self._stamps: dict[Path, _Stamp] = {}  # of each file, from just before it was read
        super().__init__(*self._read(), only_copy=only_copy)
        self._seen = self._stamps

    def poll(self) -> bool:
        """It is read only once it has stayed the same since the previous call, as half of a file may be valid."""
        earlier, self._seen = self._seen, {path: _stamp(path) for path in self._stamps}
        if self._seen == self._stamps or self._seen != earlier:
            return False
        try:
            site, written = self._read()
            if site.id != self.site.id:
                raise InputError(f"{self.name}: its `id` was {self.site.id!r}; a new site needs a restart")
            self.site, self.written, self.problem = site, min(written, wall()), None
        except InputError as error:
            self.problem = str(error)
        return True

    def _read(self) -> tuple[Site, int]:
        """The site, and when it or a point table was last saved."""
        stamps: dict[Path, _Stamp] = {}
        self._stamps = stamps
        site = load_site(self._path, lambda path: stamps.setdefault(path, _stamp(path)))
        return site, max((stamp[0] for stamp in stamps.values() if stamp), default=0) // 1000


def _stamp(path: Path) -> _Stamp:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return ()
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
