"""Compiled kernels on disk. Whatever goes wrong here costs a compilation and nothing more.

Numba's own cache lets a full disk or a damaged file raise, and numbers its files through an index
that two processes can race for, so that one CPU may run another's code. Here a file is named after
all that shapes its code, and starts with a checksum.
"""

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from hashlib import sha256
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

from fastcf.atomic import replacing
from fastcf.progress import on_terminal

_CHECKSUM_BYTES = sha256().digest_size


def _modules(folder: Traversable) -> Iterator[Traversable]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _modules(entry)
        elif entry.name.endswith(".py"):
            yield entry


def source_digest(package: Traversable) -> str:
    """A digest of all that a kernel can call or take. Numba watches only the kernel's own file."""
    sources = *_modules(package / "kernels"), package / "arrays.py"
    return sha256(b"".join(each.read_bytes() for each in sources if each.is_file())).hexdigest()


_SOURCE_DIGEST = source_digest(files("fastcf"))


@cache
def _announce_compiling() -> None:
    if on_terminal():
        print("fastcf: compiling for this machine; later runs skip this.", file=sys.stderr)


class KernelCache(caching.NullCache):
    """Stands in for the cache of one Numba dispatcher, in the folder that Numba would choose."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _numba(self) -> Any:
        """Numba's finder of a folder and packer of code, or None if no folder is writable."""
        with suppress(RuntimeError, OSError, ValueError):
            return caching.CompileResultCacheImpl(self._function)
        return None

    @property
    def cache_path(self) -> str | None:
        return self._numba and self._numba.locator.get_cache_path()

    def _file(self, signature: Any, codegen: Any) -> Path:
        locator, cpu = self._numba.locator, codegen.magic_tuple()
        compiler = numba.__version__, numba.config.BOUNDSCHECK
        key = _SOURCE_DIGEST, locator.get_source_stamp(), compiler, cpu, signature
        name = f"{self._numba.filename_base}.{sha256(repr(key).encode()).hexdigest()[:20]}.nbc"
        return Path(locator.get_cache_path(), name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The compiled kernel, or None, upon which Numba compiles it."""
        context.refresh()
        if self._numba:
            with suppress(Exception):  # unpickling can raise anything
                saved = self._file(signature, context.codegen()).read_bytes()
                checksum, code = saved[:_CHECKSUM_BYTES], saved[_CHECKSUM_BYTES:]
                if checksum == sha256(code).digest():
                    return self._numba.rebuild(context, pickle.loads(code))
        _announce_compiling()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if self._numba and self._numba.check_cachable(compiled):
            code = serialize.dumps(self._numba.reduce(compiled))
            with suppress(OSError):
                self._numba.locator.ensure_cache_path()
                with replacing(self._file(signature, compiled.codegen)) as file:
                    file.write(sha256(code).digest() + code)
