"""The SQL that a plan holds: the shipped views and tables that its blocks need, and the study's own."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from studyseal.analysis import sql
from studyseal.analysis.compute import TableError, compute_tables
from studyseal.harness.errors import InputError
from studyseal.harness.evidence import plan as stored
from studyseal.harness.evidence.folder import EPISODES, PLAN, RECEIPTS, RECORDS
from studyseal.harness.evidence.plan import Plan, Statement
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.study.files import path_from_study, read_text
from studyseal.harness.study.schema import LoadedStudy

# SQL that gives another result each time.
_UNREPEATABLE = re.compile(
    r"\b((random|uuid|now|today|gen_random_uuid)\s*\(|current_(date|time|timestamp)\b|(using\s+|table)sample\b)",
    re.IGNORECASE,
)


def statements(
    loaded: LoadedStudy, custom: Sequence[Statement], *, hosted: bool
) -> tuple[tuple[Statement, ...], tuple[Statement, ...]]:
    """The SQL that the plan holds: the views and macros, and the tables over them. Custom tables may use any view."""
    kinds = [KINDS[block.kind] for block in loaded.blocks]
    views = {*sql.BASE, *(view for kind in kinds for view in kind.views)}
    tables = [name for block in loaded.blocks for name in block.tables()]
    if set(tables) & set(sql.GRADED) and sql.OVERALL not in (table.name.lower() for table in custom):
        views.add("no_determinism_episodes")
        tables.insert(min(tables.index(name) for name in sql.GRADED if name in tables), sql.OVERALL)
    if len(loaded.study.conditions) > 1:
        tables += [name for kind in kinds for name in kind.condition_tables]
    if any(entry.engine_settings for entry in loaded.models):
        tables += [name for kind in kinds for name in kind.setting_tables]
        if set(tables) & set(sql.GRADED):
            views.update(sql.BY_SETTING_VIEWS)
            tables.append(sql.BY_SETTING)
    if hosted:
        views.add("boots")
        tables.append("spend")
    definitions = sql.definitions(tuple(view for view in sql.ALL if custom or view in views))
    return (
        tuple(Statement(name=name, sql=text) for name, text in definitions.items()),
        (*(Statement(name=name, sql=sql.table(name)) for name in dict.fromkeys(tables)), *custom),
    )


def custom_tables(loaded: LoadedStudy) -> dict[Statement, str]:
    """The study's own tables and those of its kinds, each with the words by which errors name its source."""
    paths = [path_from_study(loaded.folder, name) for name in loaded.study.tables]
    given = [(path.stem, read_text(path).strip(), str(path)) for path in paths]
    # One class may be registered as several kinds, which then share its tables.
    for kind in {type(KINDS[block.kind]): block.kind for block in loaded.blocks}.values():
        given += [(name, text, f"The table `{name}` of the kind `{kind}`") for name, text in KINDS[kind].sql.items()]
    # A study's own `accuracy` takes the place of the shipped one.
    taken = dict.fromkeys(sql.table_names() - {sql.OVERALL}, "A table that Studyseal ships") if given else {}
    tables = {}
    for name, text, source in given:
        if not isinstance(name, str) or not re.fullmatch(stored.STATEMENT_NAME, name):
            raise InputError(f"{source} needs a name of its own, of up to 100 ASCII letters, digits, - and _.")
        if name.lower() in taken:
            raise InputError(f"{source} needs a name of its own. {taken[name.lower()]} has that name.")
        if not isinstance(text, str):
            raise InputError(f"{source} needs the text of one SELECT statement.")
        if word := _UNREPEATABLE.search(re.sub(r"'[^']*'|--.*", "", text)):
            raise InputError(f"{source} uses {word[0].strip('( ')}, so no one could compute the same table again.")
        taken[name.lower()] = tables[Statement(name=name, sql=text)] = source
    return tables


def try_tables(plan: Plan, sources: Mapping[Statement, str] | None = None) -> None:
    """Computes the tables of a run with no episodes, since a mistake in the plan's SQL cannot be mended afterwards.

    `sources` has the words by which an error names each custom table.
    """
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, RECEIPTS).mkdir()
        for name in (EPISODES, RECORDS, f"{RECEIPTS}/000001.jsonl"):
            Path(scratch, name).touch()
        Path(scratch, PLAN).write_bytes(plan.header_bytes)
        try:
            compute_tables(Path(scratch), partial=False)
        except TableError as error:
            cause = str(error).removeprefix(f"{PLAN}: ")
            # The error starts with the table's name, unless all of them together went past a limit.
            failed = cause.removeprefix("the SQL for ").split()[0]
            named = (source for table, source in (sources or {}).items() if table.name == failed)
            raise InputError(f"{next(named, 'A custom table')} fails: {cause}") from error
