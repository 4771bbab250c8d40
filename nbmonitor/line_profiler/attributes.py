"""Reads the user's objects without running their code: no property, `__getattr__` or `__getattribute__` is asked."""

from __future__ import annotations

from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any


def attributes_of(value: object) -> dict[str, Any]:
    """What the object itself stores."""
    for kind in type(value).__mro__:
        slot = kind.__dict__.get("__dict__")
        if type(slot) is GetSetDescriptorType or type(slot) is MemberDescriptorType:
            stored = slot.__get__(value)
            return stored if type(stored) is dict else {}
    return {}


def library_of(value: object) -> str:
    """The package that defines its class."""
    return str(type(value).__module__).partition(".")[0]


def is_array_of(value: object, *libraries: str) -> bool:
    return library_of(value) in libraries and hasattr(type(value), "ndim")


def method_of(value: object, name: str) -> FunctionType | None:
    """Only one that is written in Python."""
    found = next((kind.__dict__[name] for kind in type(value).__mro__ if name in kind.__dict__), None)
    return found if type(found) is FunctionType else None
