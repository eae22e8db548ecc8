"""Whether the kernels can be used."""


def can_compile() -> bool:
    """Say whether Numba compiles, which NUMBA_DISABLE_JIT=1 turns off. This imports Numba.

    The kernels use vector instructions that have no meaning in plain Python, so without the
    compiler their NumPy twins must do the work.
    """
    import numba

    return not numba.config.DISABLE_JIT
