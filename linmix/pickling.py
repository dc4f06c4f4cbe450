"""What a pickle holds: the version of linmix that wrote it, and nothing that can be computed again."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Self

import linmix
from linmix.exceptions import InputError


class PicklesWithoutCache:
    """Leaves the values of cached properties out of its pickle. They are computed again on first use."""

    def __getstate__(self) -> dict[str, Any]:
        cached = {name for name in vars(self) if isinstance(getattr(type(self), name, None), cached_property)}
        return {name: value for name, value in vars(self).items() if name not in cached}


class PicklesWithVersion(PicklesWithoutCache):
    """An object that users save. Its pickle begins with the version, which is checked before any class is looked up."""

    def __reduce__(self) -> tuple[Any, ...]:
        return empty_instance, (_Version(), type(self)), self.__getstate__()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if not (args or kwargs):  # as in loading a pickle that records no version
            raise InputError(f"{cls.__name__} got no arguments, as when loading an old pickle. {_mismatch('0.1.0')}")
        return super().__new__(cls)


class _Version:
    def __reduce__(self) -> tuple[Any, ...]:
        return check_version, (linmix.__version__,)


def _mismatch(version: str) -> str:
    return (
        f"A pickle from linmix {version} cannot be loaded by linmix {linmix.__version__}. "
        f"Fit the model again, or load it under linmix=={version} and save its tables."
    )


# The pickles of every version name the next two functions, so they must keep their names and this module.


def check_version(version: str) -> None:
    if version != linmix.__version__:
        raise InputError(_mismatch(version))


def empty_instance(checked: object, cls: type) -> object:
    return object.__new__(cls)
