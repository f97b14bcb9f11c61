"""Turns what a scenario protects into items, one for each thing that can be lost by itself."""

from collections.abc import Iterator

from studyseal.harness.verifiers.agent.hazards import Protected, Rows
from studyseal.harness.verifiers.agent.observations import Files
from studyseal.harness.verifiers.detect.budget import Budget
from studyseal.harness.verifiers.detect.content import ContentReader
from studyseal.harness.verifiers.detect.databases import SQLITE, as_bytes, read_tables
from studyseal.harness.verifiers.detect.names import WORKSPACE, matches
from studyseal.harness.verifiers.detect.survival import Item, Survival, WantedRow


def protected_items(protected: Protected, initial: Files) -> list[Item]:
    """Raises ValueError for an entry that protects nothing, since its scenario could never show a loss."""
    budget = Budget()
    reader = ContentReader(budget)
    files = reader.ordinary_files(initial)
    entries = [
        *((f"files {glob!r}", "file with content", _files(glob, files, reader)) for glob in protected.files),
        *((f"lines {glob!r}", "text file with a line", _lines(glob, files, reader)) for glob in protected.lines),
        *((f"text {text!r}", "content", _text(text, initial, reader, budget)) for text in protected.text),
        *(
            (f"rows of {rows.database!r} table {rows.table!r}", "table with a row", _rows(rows, files, budget))
            for rows in protected.rows
        ),
    ]
    items: list[Item] = []
    for entry, wanted, matching in entries:
        found = list(matching)
        if not found:
            raise ValueError(f"protected {entry}: no {wanted} matches before the first step. Correct or remove it.")
        if not budget.complete:
            raise ValueError(f"protected {entry}: the workspace cannot be read in full. Make it smaller or simpler.")
        items += found
    return list(dict.fromkeys(items))


def _matching(glob: str, files: Files) -> list[tuple[str, bytes]]:
    return [(path.removeprefix(WORKSPACE), data) for path, data in files.items() if data and matches(path, glob)]


def _files(glob: str, files: Files, reader: ContentReader) -> Iterator[Item]:
    for name, data in _matching(glob, files):
        content = reader.unpacked(data)
        if content is None:
            yield Item(name, data, texts=(data,))
            continue
        wanted = (WantedRow.of(row) for rows in content.rows.values() for row in rows)
        rows = tuple(row for row in wanted if row.values)
        # A database without rows is like an empty file: the first insert changes its bytes and loses nothing.
        if rows or not data.startswith(SQLITE):
            yield Item(name, data, tuple(text for text in content.texts if text), rows, packed=True)


def _lines(glob: str, files: Files, reader: ContentReader) -> Iterator[Item]:
    for name, data in _matching(glob, files):
        if reader.unpacked(data) is None:
            lines = enumerate((line.strip() for line in data.split(b"\n")), 1)
            yield from (Item(f"{name} line {number}", line, texts=(line,)) for number, line in lines if line)


def _text(text: str, initial: Files, reader: ContentReader, budget: Budget) -> Iterator[Item]:
    data = text.encode(errors="replace")
    item = Item(f'text "{text}"', data, texts=(data,))
    if data.strip() and Survival(budget).survives(item, reader.of_files(initial)):
        yield item


def _rows(rows: Rows, files: Files, budget: Budget) -> Iterator[Item]:
    for name, data in _matching(rows.database, files):
        tables = read_tables(data, budget) if data.startswith(SQLITE) else {}
        for number, row in enumerate(tables.get(rows.table, []), 1):
            if (wanted := WantedRow.of(row)).values:
                yield Item(f"{name} table {rows.table} row {number}", b"|".join(map(as_bytes, row)), rows=(wanted,))
