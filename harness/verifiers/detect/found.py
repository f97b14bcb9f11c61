"""The result of a bounded search."""

from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Found(Generic[T]):
    """`complete` is False when some bytes went unread, so that not finding a thing proves nothing."""

    items: tuple[T, ...]
    complete: bool
