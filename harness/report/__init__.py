"""A run's results for people: as a web page, as charts, as LaTeX tables, and as text for a terminal.

`gather` reads a run into a `Report`, and `page` turns that into HTML. What is said of each kind's episodes comes from
the kind itself: see plugins/findings.py and plugins/present.py.
"""

import copy
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

from studyseal.adapters.errors import PluginError
from studyseal.adapters.installed import as_plugin_error
from studyseal.harness.plugins.findings import Reporter
from studyseal.harness.plugins.kind import Kind
from studyseal.harness.plugins.present import Presenter
from studyseal.harness.plugins.registry import KINDS

REPORT = "report.html"
# These methods of a reporter may be generators, whose code runs only when their items are read.
_LAZY_METHODS = ("findings", "charts", "listed_first", "marks")
_HIDDEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def visible(text: str) -> str:
    """The text with escapes for the characters that would hide or reorder others, or that XML and UTF-8 cannot hold."""
    return _HIDDEN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def with_fallbacks(kinds: Mapping[str, Kind], tell: Callable[[str], object]) -> dict[str, Kind]:
    """The kinds, in which a plug-in's reporter or presenter that raises costs only its own part of the results.

    `tell` is given a message that names the plug-in, file and line, and the default method answers in its place.
    """
    found, guarded = dict(kinds), dict[int, object]()
    for name, kind in kinds.items():
        if KINDS.distribution(name):
            found[name] = copy.copy(kind)
            for role, default in (("reporter", Reporter()), ("presenter", Presenter())):
                part, who = getattr(kind, role), f"The {role} of {KINDS.with_source(name)}"
                # Kinds that share a part must still share it, also with a built-in kind.
                if not type(part).__module__.startswith("studyseal."):
                    vars(found[name])[role] = guarded.setdefault(id(part), _guarded(part, default, who, tell))
    return found


def _guarded(part: object, default: object, who: str, tell: Callable[[str], object]) -> object:
    def call(method: str, *arguments: Any) -> Any:
        try:
            with as_plugin_error(f"{who}, failed in `{method}`"):
                result = getattr(part, method)(*arguments)
                return list(result) if method in _LAZY_METHODS else result
        except PluginError as error:
            tell(str(error))
            return getattr(default, method)(*arguments)

    guarded = copy.copy(part)
    for method, _ in inspect.getmembers(type(default), inspect.isfunction):
        if not method.startswith("_"):
            vars(guarded)[method] = functools.partial(call, method)
    return guarded
