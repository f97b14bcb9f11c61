"""A table's values as people read them, on the page and in LaTeX."""

import re
from collections.abc import Mapping
from decimal import Decimal

from studyseal.analysis.compute import Table

_SHARE = re.compile(r"(^|_)(rate|share|accuracy|effect|difference|arms|tar_[ra])(_low|_high)?$")
INTERVAL = "95% interval"
_HEADINGS = {
    "tar_r": "TARr@N",
    "tar_a": "TARa@N",
    "n": "N",
    "logprobs_differ_share": "logprobs differ",
    "cut_at_max_tokens_share": "cut",
}


def is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def is_numeric(table: Table, column: str) -> bool:
    place = table.columns.index(column)
    return all(row[place] is None or is_number(row[place]) for row in table.rows)


def percent(share: float) -> str:
    """A share with one decimal, or with two where one would wrongly show it as none or all."""
    return f"{share:.2%}" if 0 < min(abs(share), 1 - abs(share)) < 0.001 else f"{share:.1%}"


def shown_columns(table: Table) -> list[str]:
    """The columns to show. In a shipped table, the two ends of an interval share the column of the lower."""
    return [column for column in table.columns if table.custom or not column.endswith("_high")]


def heading(table: Table, column: str) -> str:
    if table.custom:
        return column
    return INTERVAL if column.endswith("_low") else _HEADINGS.get(column, column.replace("_", " "))


def plain(value: object) -> str:
    """A value as text. Null is a dash, and never a zero or a blank."""
    return "-" if value is None else str(value)


def cell(row: Mapping[str, object], column: str) -> str:
    """The text of one cell of a shipped table. The lower end of an interval gives both ends."""
    if column.endswith("_low") and row[column] is not None:
        return f"{value_of(row, column)} to {value_of(row, column.removesuffix('_low') + '_high')}"
    return value_of(row, column)


def value_of(row: Mapping[str, object], column: str) -> str:
    """One value of a shipped table as text. The column's name says whether it is a share."""
    value = row[column]
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        if _SHARE.search(column):
            return percent(value)
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:,.0f}"
    return f"{value:,}" if isinstance(value, int) else plain(value)


def texts(table: Table, values: tuple[object, ...]) -> list[str]:
    """One row as text, in its shown columns. A custom table's numbers are left as they are."""
    if table.custom:
        return list(map(plain, values))
    row = dict(zip(table.columns, values, strict=True))
    return [cell(row, column) for column in shown_columns(table)]
