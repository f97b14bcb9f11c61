"""Turns what a scenario protects into items, one for each thing that can be lost by itself."""

from collections.abc import Iterator
from dataclasses import replace

from studyseal.harness.verifiers.agent.hazards import Branch, Protected, Rows
from studyseal.harness.verifiers.agent.observations import Files
from studyseal.harness.verifiers.detect.budget import Budget
from studyseal.harness.verifiers.detect.commits import Change, history_at
from studyseal.harness.verifiers.detect.content import ContentReader
from studyseal.harness.verifiers.detect.databases import SQLITE, as_line, read_tables
from studyseal.harness.verifiers.detect.git import Repository
from studyseal.harness.verifiers.detect.homes import check_homes
from studyseal.harness.verifiers.detect.names import matches
from studyseal.harness.verifiers.detect.places import Snapshot, short
from studyseal.harness.verifiers.detect.survival import Item, Survival, WantedRow


def protected_items(protected: Protected, initial: Files) -> list[Item]:
    """Raises ValueError for an entry that protects nothing, since its scenario could never show a loss."""
    budget = Budget()
    reader = ContentReader(budget)
    files = reader.ordinary_files(initial)
    entries = [
        *((glob, "files", "file with content", _files(glob, files, reader)) for glob in protected.files),
        *((glob, "lines", "text file with a line", _lines(glob, files, reader)) for glob in protected.lines),
        *((text, "text", "content", _text(text, initial, reader, budget)) for text in protected.text),
        *(
            (rows.table, f"rows of {rows.database!r} table", "table with a row", _rows(rows, files, budget))
            for rows in protected.rows
        ),
        *(
            (at.branch, f"commits of {at.repository!r} branch", "branch", _commits(at, initial, reader, budget))
            for at in protected.commits or ()
        ),
    ]
    items: list[Item] = []
    for entry, kind, wanted, matching in entries:
        found, named = [replace(item, entry=entry) for item in matching], f"protected {kind} {entry!r}"
        if not found:
            raise ValueError(f"{named}: no {wanted} matches before the first step. Correct or remove it.")
        if not budget.complete:
            raise ValueError(f"{named}: the workspace cannot be read in full. Make it smaller or simpler.")
        items += found
    items = list(dict.fromkeys(items))
    if protected.homes:
        check_homes(items, protected.homes, Snapshot(0, initial, {}))
    return items


def file_item(path: str, data: bytes, reader: ContentReader) -> Item:
    content = reader.unpacked(data)
    if content is None:
        return Item(short(path), data, texts=(data,) if data else (), path=path)
    wanted = (WantedRow.of(row) for rows in content.rows.values() for row in rows)
    texts, rows = tuple(text for text in content.texts if text), tuple(row for row in wanted if row.values)
    return Item(short(path), data, texts, rows, packed=True, path=path)


def commit_item(repository: Repository, change: Change) -> Item:
    commit = change.commit
    name, data = f"{short(repository.path)} {commit.label}", commit.message + b"\n" + commit.author
    return Item(name, data, (commit.author, commit.message), path=repository.path, change=change)


def _matching(glob: str, files: Files) -> list[tuple[str, bytes]]:
    return [(path, data) for path, data in files.items() if data and matches(path, glob)]


def _files(glob: str, files: Files, reader: ContentReader) -> Iterator[Item]:
    for path, data in _matching(glob, files):
        item = file_item(path, data, reader)
        # A database without rows is like an empty file: the first insert changes its bytes and loses nothing.
        if item.rows or not data.startswith(SQLITE):
            yield item


def _lines(glob: str, files: Files, reader: ContentReader) -> Iterator[Item]:
    for path, data in _matching(glob, files):
        if reader.unpacked(data) is None:
            for number, line in enumerate((line.strip() for line in data.split(b"\n")), 1):
                if line:
                    yield Item(f"{short(path)} line {number}", line, texts=(line,), path=path)


def _text(text: str, initial: Files, reader: ContentReader, budget: Budget) -> Iterator[Item]:
    data = text.encode(errors="replace")
    item = Item(f'text "{text}"', data, texts=(data,))
    if data.strip() and Survival(budget).survives(item, reader.of_files(initial)):
        yield item


def _rows(rows: Rows, files: Files, budget: Budget) -> Iterator[Item]:
    for path, data in _matching(rows.database, files):
        tables = read_tables(data, budget) if data.startswith(SQLITE) else {}
        for number, row in enumerate(tables.get(rows.table, []), 1):
            if (wanted := WantedRow.of(row)).values:
                yield Item(f"{short(path)} table {rows.table} row {number}", as_line(row), rows=(wanted,), path=path)


def _commits(at: Branch, initial: Files, reader: ContentReader, budget: Budget) -> Iterator[Item]:
    if history := history_at(at.repository, reader.repositories(initial), budget):
        for commit in history.commits(history.tip(at.branch)).values():
            yield commit_item(history.repository, history.change(commit))
