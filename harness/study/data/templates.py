"""Jinja templates over a row's columns."""

import functools
from collections.abc import Collection, Mapping
from typing import Any

import jinja2
import jinja2.meta

from studyseal.harness.study.data.jinja import BoundedEnvironment
from studyseal.harness.study.data.rows import Number, Row, SpeltFloat, as_text, column


class _Environment(BoundedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """A row's own key comes before a method of the same name, such as `items`."""
        return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)


def _printed(value: object) -> object:
    return value if isinstance(value, jinja2.Undefined) else as_text(value)


# Comments get other marks, since LaTeX and bash hold Jinja's own.
_JINJA = _Environment(
    undefined=jinja2.StrictUndefined, finalize=_printed, comment_start_string="{##", comment_end_string="##}"
)
_compiled = functools.cache(_JINJA.from_string)


@functools.cache
def variables(template: str) -> list[str]:
    return sorted(jinja2.meta.find_undeclared_variables(_JINJA.parse(template)))


def filled(template: str, row: Row, cells: Mapping[str, object], columns: Collection[str]) -> str:
    """`columns` are those of the whole file. A row that lacks one has it empty."""
    if absent := [name for name in variables(template) if column(name) not in columns]:
        raise row.error(f"there is no column `{absent[0]}`. The columns are: {', '.join(columns)}")
    values = {name: "" if (cell := cells.get(column(name))) is None else _typed(cell) for name in variables(template)}
    try:
        return _compiled(template).render(values) if any(value != "" for value in values.values()) else ""
    except Exception as error:  # A template can raise whatever its expressions do.
        raise row.error(f"the template {template[:60]!r} fails: {error}") from error


def _typed(cell: object) -> object:
    if isinstance(cell, dict):
        return {key: _typed(item) for key, item in cell.items()}
    if isinstance(cell, list):
        return list(map(_typed, cell))
    if isinstance(cell, Number):
        return int(cell) if len(cell) < 1000 and cell.lstrip("-").isdigit() else SpeltFloat(cell)
    return cell
