"""The one way in which kernels are compiled and cached."""

from collections.abc import Callable
from typing import Any

import numba

from fastcf.kernels.runtime.cache import KernelCache
from fastcf.kernels.runtime.compiler import LeanCompiler

# Fused multiply-add is the only liberty: the others break NaN tests, or ties between distances.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "pipeline_class": LeanCompiler,
}


# Helpers borrow their arrays. Counting references to them would put atomic calls in hot loops.
_HELPER_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on its first call, to run without the GIL, and cache it where possible."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = KernelCache(function)  # noqa: SLF001
    return dispatcher


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` into the kernels that call it. It cannot make or return an array."""
    return numba.njit(forceinline=True, **_HELPER_OPTIONS)(function)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `inline`, for a function long enough that copies of it would only slow compilation."""
    return numba.njit(**_HELPER_OPTIONS)(function)


def unchecked(function: Any, *example: Any) -> Callable[..., Any]:
    """A kernel that must be given arguments of just the types of `example`.

    Numba's check of their types takes several times as long as these kernels take to run.
    """
    return function.compile(tuple(map(numba.typeof, example)))
