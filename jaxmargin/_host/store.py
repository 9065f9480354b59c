"""Files that outlive the process, in a folder that is bounded in size and private to its user.

Their contents get run, so a file is read only if its user wrote it and it is whole. No failure here is an error:
what cannot be read or written is made again.
"""

import contextlib
import functools
import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs

MOST_BYTES = 2**29
_SUFFIX = ".program"
_PATIENCE_SECONDS = 10


def folder() -> Path | None:
    """None if `JAXMARGIN_CACHE_DIR` is the empty string."""
    return _folder(os.environ.get("JAXMARGIN_CACHE_DIR"))


@functools.cache
def _folder(chosen: str | None) -> Path | None:
    if chosen == "":
        return None
    root = platformdirs.user_cache_path("jaxmargin", appauthor=False) if chosen is None else Path(chosen).expanduser()
    return root.absolute() / f"programs-{_user()}"


def _user() -> int:
    return os.getuid() if os.name == "posix" else 0


def _is_private(status: os.stat_result) -> bool:
    return os.name != "posix" or (status.st_uid == _user() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def _path(home: Path, key: str) -> Path:
    return home / (hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def read(home: Path, key: str) -> bytes | None:
    path = _path(home, key)
    try:
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, contents = file.read(32), file.read()
    except OSError:
        return None
    # The time of its last use decides what is dropped first.
    with contextlib.suppress(OSError):
        path.touch()
    return contents if checksum == _checksum(key, contents) else None


def _made(home: Path) -> bool:
    home.mkdir(0o700, parents=True, exist_ok=True)
    return _is_private(home.stat())


@contextlib.contextmanager
def turn_to_make(home: Path, key: str) -> Iterator[None]:
    """Wait a while for another process that is making this file, as the workers of one search all would.

    Any thread may end the turn.
    """
    # Imported late, since it takes as long as loading a program.
    import filelock

    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError, NotImplementedError):
            if _made(home):
                path = home / f"{_path(home, key).name[:2]}.lock"
                held.enter_context(filelock.FileLock(path, _PATIENCE_SECONDS, mode=0o600, thread_local=False))
        yield


def write(home: Path, key: str, contents: bytes) -> None:
    with contextlib.suppress(OSError):
        if not _made(home):
            return
        descriptor, draft = tempfile.mkstemp(_SUFFIX, dir=home)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, contents) + contents)
            os.replace(draft, _path(home, key))
        finally:
            Path(draft).unlink(missing_ok=True)
        _trim(home)


def _trim(home: Path) -> None:
    files = []
    for path in home.glob("*" + _SUFFIX):
        # Another process may be trimming too.
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            files.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)
