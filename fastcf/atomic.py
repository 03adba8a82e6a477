"""Writing a file whole or not at all."""

import errno
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import BinaryIO
from uuid import uuid4


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A draft that takes the place of `path` only if the block ends without an error.

    A pipe, a device or an open stream such as /dev/stdout is added to instead.
    """
    target = Path(path).expanduser()
    try:
        stream = _stream(target) if target.exists() else None
        with _drafting(target) if stream is None else _appending(stream) as draft:
            yield draft
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None  # not the draft's name


def _stream(path: Path) -> int | Path | None:
    """What to append to, unless `path` is a plain file. /dev/stdout leads to the descriptor 1."""
    if path.parent.resolve() == Path("/dev/fd").resolve():
        return int(path.name)
    if path.is_symlink():
        return _stream(path.parent / path.readlink())
    return None if path.is_file() else path


@contextmanager
def _appending(stream: int | Path) -> Iterator[BinaryIO]:
    with TemporaryFile() as draft:
        yield draft
        draft.seek(0)
        if sys.stdout:
            sys.stdout.flush()  # what was printed earlier comes first
        with open(stream, "ab", closefd=isinstance(stream, Path)) as file:
            shutil.copyfileobj(draft, file)


@contextmanager
def _drafting(path: Path) -> Iterator[BinaryIO]:
    target = Path(os.path.realpath(path))  # a link stays a link
    if (exists := target.exists()) and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    is_shut = exists and not os.access(target.parent, os.W_OK)
    # Not a temporary file, which would keep other permissions than a new one has.
    draft = Path(gettempdir() if is_shut else target.parent, f".fastcf-{uuid4().hex}")
    mode = 0o600 if exists else 0o666  # the target may be private
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if is_shut or (exists and not _took_on_owner(draft, target)) or not _renamed(draft, target):
            _overwrite(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _renamed(draft: Path, target: Path) -> bool:
    """False for a file that is mounted by itself, as in a container."""
    try:
        draft.replace(target)
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.EXDEV):
            raise
        return False
    return True


def _took_on_owner(draft: Path, target: Path) -> bool:
    """Give the draft the target's mode and owner. Only root may give a file away."""
    shutil.copymode(target, draft)
    wanted, given = ((stat.st_uid, stat.st_gid) for stat in (target.stat(), draft.stat()))
    try:
        if wanted != given:
            os.chown(draft, *wanted)
    except OSError:
        return False
    return True


def _overwrite(draft: str | os.PathLike[str], target: str | os.PathLike[str]) -> None:
    """Copy into the file itself. It grows first, so that a full disk spoils nothing."""
    old_size = Path(target).stat().st_size
    with Path(draft).open("rb") as source:
        source.seek(old_size)
        try:
            with Path(target).open("ab") as file:
                shutil.copyfileobj(source, file)
        except BaseException:
            os.truncate(target, old_size)
            raise
        source.seek(0)
        with Path(target).open("r+b") as file:
            shutil.copyfileobj(source, file)
            file.truncate()
