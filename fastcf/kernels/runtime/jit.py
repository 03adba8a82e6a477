"""The one way in which kernels are compiled and cached."""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from fastcf.progress import on_terminal

# Fused multiply-add is the only liberty: the others break NaN tests, or ties between distances.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


# Helpers borrow their arrays. Counting references to them would put atomic calls in hot loops.
_HELPER_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False}


def _cache_tag() -> str:
    """A digest of what shapes machine code but is missing from Numba's own cache key."""
    digest = hashlib.sha256(str(numba.config.BOUNDSCHECK).encode())
    folder = Path(__file__).parents[1]
    for path in [*sorted(folder.rglob("*.py")), folder.parent / "arrays.py"]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:10]


_CACHE_TAG = _cache_tag()


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on its first call, to run without the GIL, and cache it where possible."""
    function.__qualname__ += f"_{_CACHE_TAG}"  # Numba names its cache files after this
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable
        return numba.njit(**_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` into the kernels that call it. It cannot make or return an array."""
    return numba.njit(forceinline=True, **_HELPER_OPTIONS)(function)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `inline`, for a function long enough that copies of it would only slow compilation."""
    return numba.njit(**_HELPER_OPTIONS)(function)


class _CompileNotice(event.Listener):
    """Tells a terminal user, once, that the pause is compilation."""

    told = False

    def on_start(self, started: event.Event) -> None:
        ours = started.data["dispatcher"].py_func.__module__.startswith("fastcf.")
        if ours and not self.told and on_terminal():
            self.told = True
            print("fastcf: compiling for this machine; later runs skip this.", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
