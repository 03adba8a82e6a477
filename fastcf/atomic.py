"""Writing a file whole or not at all."""

import errno
import io
import os
import secrets
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

_MOST_LINKS = 40  # as on Linux
_FATAL_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

_drafts: set[Path] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drafts.clear)  # they are the parent's


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only if the block ends without an error.

    A pipe, a device or an open stream such as /dev/stdout is written to directly.
    """
    target = Path(path).expanduser()
    try:
        if (descriptor := _descriptor(target)) is not None:
            if sys.stdout:
                sys.stdout.flush()  # what was printed earlier comes first
            with io.BufferedWriter(_Stream(descriptor, "w", closefd=False)) as stream:
                yield stream
        elif target.exists() and not target.is_file():
            with target.open("wb") as device:
                yield device
        else:
            with _drafting(Path(os.path.realpath(target))) as file:  # a link stays a link
                yield file
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None  # not the draft's name


class _Stream(io.FileIO):
    """Under `>>` every write lands at the end, so a writer must not seek back to patch a header."""

    def seekable(self) -> bool:
        return False


def _descriptor(path: Path) -> int | None:
    """The open file descriptor that `path` stands for, as /dev/stdout does for 1."""
    for _ in range(_MOST_LINKS):
        if path.name.isdecimal() and os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextmanager
def _drafting(target: Path) -> Iterator[BinaryIO]:
    folder, exists = target.parent, target.exists()
    if exists and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    if exists and not os.access(folder, os.W_OK):
        folder = Path(tempfile.gettempdir())
    # Not from tempfile, whose files only their owner may read.
    draft = folder / f".fastcf-{secrets.token_hex(8)}.tmp"
    with _removing(draft):
        with draft.open("xb") as file:
            can_stand_in = not exists or _copy_owner_and_mode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        if not (can_stand_in and folder == target.parent and _rename(draft, target)):
            _overwrite(target, draft)


def _copy_owner_and_mode(source: Path, copy: Path) -> bool:
    """Return False if this user may not give the copy that owner."""
    shutil.copymode(source, copy)
    wanted, given = source.stat(), copy.stat()
    if (wanted.st_uid, wanted.st_gid) != (given.st_uid, given.st_gid):
        try:
            os.chown(copy, wanted.st_uid, wanted.st_gid)
        except OSError:
            return False
    return True


def _rename(draft: Path, target: Path) -> bool:
    """Return False if `target` is a mount point, as a file that a container is given is."""
    try:
        draft.replace(target)
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.EXDEV):
            raise
        return False
    return True


def _overwrite(target: Path, draft: Path) -> None:
    """Copy a finished draft into the file itself. It grows first, so a full disk spoils nothing."""
    old_size = target.stat().st_size
    with draft.open("rb") as source:
        source.seek(old_size)
        try:
            with target.open("ab") as file:
                shutil.copyfileobj(source, file)
        except BaseException:
            os.truncate(target, old_size)
            raise
        source.seek(0)
        with target.open("r+b") as file:
            shutil.copyfileobj(source, file)
            file.truncate()
            os.fsync(file.fileno())


@contextmanager
def _removing(draft: Path) -> Iterator[None]:
    """Remove `draft` after the block, or when a signal ends the process within it.

    A program's own handlers are left alone, and only the main thread may set one.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()
    caught = [n for n in _FATAL_SIGNALS if in_main_thread and signal.getsignal(n) is signal.SIG_DFL]
    _drafts.add(draft)
    try:
        for number in caught:
            signal.signal(number, _remove_drafts_and_die)
        yield
    finally:
        with suppress(OSError):
            draft.unlink()
        _drafts.discard(draft)
        for number in caught:
            signal.signal(number, signal.SIG_DFL)


def _remove_drafts_and_die(number: int, _: Any) -> None:
    for draft in list(_drafts):
        with suppress(OSError):
            draft.unlink()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise SystemExit(128 + number)  # a container's first process outlives its own signal
