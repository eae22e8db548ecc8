"""Compiling a kernel's routines once, as part of the kernel.

Numba optimises each function and turns it into machine code, and then does both again inside every
function that calls it, directly or not. Only the kernel's own copy is ever run, so the rest is
skipped here. That nearly halves the wait for a kernel.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class ForLinking(Compiler):  # type: ignore[misc]
    """This is Numba's `pipeline_class` for a function that only compiled code calls."""

    def define_pipelines(self) -> Any:
        self.state.library = _Unoptimised(self.state.targetctx.codegen(), "routine")
        return super().define_pipelines()


class _Unoptimised(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # This keeps a copy for the callers.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"  # LLVM makes no machine code of these.
