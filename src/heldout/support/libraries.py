"""Recognising other libraries' objects without importing those libraries, which is slow."""

from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class ArrayConvertible(Protocol):
    """Anything that follows NumPy's protocol for becoming an array."""

    def __array__(self) -> Any: ...


def comes_from(value: object, *packages: str) -> bool:
    """Say whether a value's class, or one that it extends, is from one of these packages."""
    return any(kind.__module__.partition(".")[0] in packages for kind in type(value).__mro__)


def is_instance(value: object, *classes: str) -> bool:
    """Do as `isinstance` does, for classes named as "package.Class".

    >>> import numpy as np
    >>> is_instance(np.ma.zeros(3), "numpy.ndarray"), is_instance([], "pandas.Series")
    (True, False)
    """
    names = (f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(value).__mro__)
    return any(name in classes for name in names)
