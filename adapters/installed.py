"""Finds what installed packages register under an entry-point group, such as `studyseal.adapters`."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import metadata
from typing import Any, TypeVar

from studyseal.adapters.errors import PluginError, StudysealError, is_stop_signal, where_raised

T = TypeVar("T")
V = TypeVar("V")


class Installed(Mapping[str, T]):
    """One instance of each class in the group, by its registered name. Nothing is imported until it is asked for.

    Studyseal's own names cannot be taken over, so an installed package never changes what a built-in name means.
    Each class must subclass `base`. With `guard`, an unexpected error in a plug-in's method becomes a PluginError.
    """

    def __init__(self, group: str, base: type = object, *, guard: bool = False) -> None:
        self._group, self._base, self._guard = group, base, guard
        self._loaded: dict[str, T] = {}
        # Where each loaded class came from. Its code stays in use even if the package is upgraded or removed.
        self._sources: dict[str, tuple[str, str] | None] = {}

    @functools.cached_property
    def built_in(self) -> dict[str, metadata.EntryPoint]:
        """Studyseal's own entries. They come first, since searching every package takes tens of milliseconds."""
        return {
            point.name: point for point in metadata.distribution("studyseal").entry_points.select(group=self._group)
        }

    def __getitem__(self, name: str) -> T:
        if name not in self._loaded:
            point = self._entry_point(name)
            try:
                instance = point.load()()
                if self._base not in type(instance).__mro__:
                    raise TypeError(f"it is no subclass of {self._base.__name__}")
            except Exception as error:
                raise PluginError(
                    f"`{name}` is registered in {self._group} as {point.value}, which failed to load: {error!r}. "
                    "It must be a class that takes no arguments. Reinstall its package, or tell its author."
                ) from error
            self._sources[name] = self.distribution(name)
            self._loaded[name] = self.guarded(name, instance)
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self.built_in or name in self._loaded or name in metadata.entry_points(group=self._group).names

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self.built_in, *sorted(metadata.entry_points(group=self._group).names)]))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def distribution(self, name: str) -> tuple[str, str] | None:
        """The name and version of the package that registers `name`, or None if that is Studyseal itself."""
        if name in self._loaded:
            return self._sources[name]
        if name in self.built_in or (package := self._entry_point(name).dist) is None:
            return None
        return package.name, package.version

    def with_source(self, name: str) -> str:
        """How a message names a plug-in's entry: with the package and version that it comes from."""
        return f"`{name}`, from the plug-in {' '.join(self.distribution(name) or ())}"

    def guarded(self, name: str, instance: V) -> V:
        """Guards the public methods of an object that came from `name`, if that is a plug-in's."""
        if self._guard and self.distribution(name):
            # Asked for once, since it may search every installed package.
            source = self.with_source(name)
            for method, _ in inspect.getmembers(type(instance), inspect.isfunction):
                if not method.startswith("_"):
                    where = f"{source}, failed in `{method}`"
                    vars(instance)[method] = _guarded(getattr(instance, method), where)
        return instance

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


def _guarded(method: Callable[..., Any], where: str) -> Callable[..., Any]:
    async def awaited(*args: Any, **keywords: Any) -> Any:
        with as_plugin_error(where):
            return await method(*args, **keywords)

    return awaited if inspect.iscoroutinefunction(method) else as_plugin_error(where)(method)


@contextmanager
def as_plugin_error(where: str) -> Iterator[None]:
    """Turns an unexpected error in a plug-in's code into a PluginError, whose message starts with `where`."""
    try:
        yield
    except StudysealError:
        raise
    except (Exception, SystemExit) as error:
        if is_stop_signal(error):
            raise
        raise PluginError(
            f"{where}: {error!r}, at {where_raised(error)}. "
            "Any finished episodes are kept. Remove the cause and run again, or tell the plug-in's author."
        ) from error
