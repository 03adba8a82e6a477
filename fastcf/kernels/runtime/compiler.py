"""Numba's compiler without the work that it would do twice, which is a third of its time.

Numba optimises every function three times, and makes machine code of every helper, although only
the copy inside a kernel ever runs. The methods here are hooks of Numba's that are not public. If
it stops calling one, kernels only compile more slowly.
"""

import gc
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _OptimisedOnce(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = str(self.codegen.target_data)


class _OnlyInlined(_OptimisedOnce):
    def _optimize_final_module(self) -> None:
        """LLVM inlines a function that is `available_externally`, but emits no code for it."""
        for function in self.get_defined_functions():
            if any(b"alwaysinline" in attribute for attribute in function.attributes):
                function.linkage = "available_externally"


class LeanCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        kind = _OnlyInlined if self.state.flags.forceinline else _OptimisedOnce
        self.state.library = kind(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        # Compiling makes so many objects that Python would search its whole heap again and again.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()
