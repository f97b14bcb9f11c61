"""Finds what installed packages register under an entry-point group, such as `studyseal.adapters`."""

import functools
from collections.abc import Iterator, Mapping
from importlib import metadata
from typing import TypeVar

from studyseal.adapters.errors import PluginError

T = TypeVar("T")


class Installed(Mapping[str, T]):
    """One instance of each class in the group, by its registered name. Nothing is imported until it is asked for.

    Studyseal's own names cannot be taken over, so an installed package never changes what a built-in name means.
    """

    def __init__(self, group: str) -> None:
        self._group = group
        self._loaded: dict[str, T] = {}

    @functools.cached_property
    def built_in(self) -> dict[str, metadata.EntryPoint]:
        """Looked up first, since searching every installed package takes tens of milliseconds."""
        return {
            point.name: point for point in metadata.distribution("studyseal").entry_points.select(group=self._group)
        }

    def __getitem__(self, name: str) -> T:
        if name not in self._loaded:
            point = self._entry_point(name)
            try:
                self._loaded[name] = point.load()()
            except Exception as error:
                raise PluginError(
                    f"`{name}` is registered in {self._group} as {point.value}, which failed to load: {error!r}. "
                    "It must be a class that takes no arguments. Reinstall its package, or tell its author."
                ) from error
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self.built_in or name in metadata.entry_points(group=self._group).names

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self.built_in, *sorted(metadata.entry_points(group=self._group).names)]))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def distribution(self, name: str) -> tuple[str, str] | None:
        """The name and version of the package that registers `name`, or None if that is Studyseal itself."""
        if name in self.built_in or (package := self._entry_point(name).dist) is None:
            return None
        return package.name, package.version

    def _entry_point(self, name: str) -> metadata.EntryPoint:
        if name in self.built_in:
            return self.built_in[name]
        points = list(metadata.entry_points(group=self._group, name=name))
        if not points:
            raise KeyError(name)
        if len(points) > 1:
            packages = " and ".join(sorted(point.dist.name for point in points if point.dist))
            raise PluginError(f"{packages} both register `{name}` in {self._group}. Uninstall one of them.")
        return points[0]
