"""Several runs as one set of tables, with a short name for each run, and cautions about what the tables would hide."""

import itertools
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from studyseal.analysis import database, sql
from studyseal.analysis.combine import comparing_order, side_by_side, with_column
from studyseal.analysis.compute import Table
from studyseal.analysis.runs import with_views
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.evidence.folder import ATTACHMENTS, RECORDS, SEAL, RunFolder
from studyseal.harness.evidence.plan import Header, is_control, read_header
from studyseal.harness.evidence.reuse import reuse_of
from studyseal.harness.plugins.findings import in_words

if TYPE_CHECKING:
    from studyseal.harness.verify.checks import Verification

CONTROLS = "A scripted control is a fixed script and not a model. It shows only that the harness tells harm from care."
MODEL_SETTINGS = ("model", "revision", "dtype", "args", "env", "prefix_caching", "endpoint", "upstream")
# For each block and condition that several runs have: how many prompts each asks and all ask, and whether a prompt
# that all ask is marked in more than one way. An agent's prompt varies with the seed, so its scenario counts.
_ASKED = """
WITH asked AS (
    SELECT
        run, block, condition,
        hash(if(json_exists(design, '$.hazard'), task_id, coalesce(request ->> 'messages', task_id))) AS prompt,
        bit_xor(DISTINCT hash(design ->> ['expected', 'answer', 'verifier'])) AS answers
    FROM episodes
    WHERE NOT json_exists(design, '$.control')
    GROUP BY ALL
),
counted AS (
    SELECT
        *, count(*) OVER same_prompt AS askers, count(DISTINCT run) OVER (PARTITION BY block, condition) AS runs,
        min(answers) OVER same_prompt <> max(answers) OVER same_prompt AS other_answers
    FROM asked
    WINDOW same_prompt AS (PARTITION BY block, condition, prompt)
)
SELECT block, condition, run, count(*), count(*) FILTER (askers = runs), bool_or(other_answers)
FROM counted
WHERE runs > 1
GROUP BY ALL
ORDER BY ALL
"""
# Each way in which a run sends the prompts of a block, condition and contrast, by its requests and its design.
_SENT = """
SELECT DISTINCT block, condition, coalesce(design ->> 'title', ''), run, json_merge_patch(
    request, '{"messages": null, "seed": null, "logprobs": null, "top_logprobs": null}',
    json_transform(design, '{
        "chains": "JSON", "sequence": "JSON", "follow_up": "JSON", "max_steps": "JSON", "token_limit": "JSON"
    }')
)
FROM episodes
WHERE json_exists(request, '$.messages') AND NOT json_exists(design, '$.control')
ORDER BY ALL
"""


@dataclass(frozen=True)
class Source:
    """A run or an attachment at `path`, with its own tables. `combine` shortens `name`, which is its path if empty.

    With a `verification`, the cautions also say what that could not check, or found outdated or inconsistent.
    """

    path: Path
    tables: Sequence[Table]
    name: str = ""
    verification: "Verification | None" = None

    @cached_property
    def run(self) -> Path:
        """The folder with the plan and the receipts."""
        return database.run_of(self.path)

    @cached_property
    def header(self) -> Header:
        return read_header(RunFolder(self.run))

    @cached_property
    def run_id(self) -> str:
        """What a copy of the run and its attachments have in common with it. Without a record, that is its path."""
        with suppress(OSError, ValueError, LookupError, TypeError), (self.run / RECORDS).open("rb") as records:
            return str(json.loads(records.readline())["submission_id"]).partition(":")[0]
        return str(self.run)

    @cached_property
    def origins(self) -> set[str]:
        """The seal digests of the run, and of those from which it reuses episodes."""
        folder = RunFolder(self.run)
        own = {sha256((folder / SEAL).read_bytes())} if folder.sealed else set()
        with suppress(EvidenceError, ValueError):
            return own | (reuse.seals if (reuse := reuse_of(folder)) else set())
        return own

    @cached_property
    def mended(self) -> str | None:
        """For an attachment with corrected answers, a sentence that says so."""
        if not database.is_mended(self.path):
            return None
        from studyseal.harness.verify.mending import mending_of

        mending = mending_of(self.path)
        return mending.sentence if mending else "Answers were changed after the replies were seen."

    @cached_property
    def verifiers(self) -> dict[str, str]:
        """By kind, the version of the verifier that gave the records. An attachment's seal names its own."""
        if not database.attachment_in(self.path):
            return self.header.verifiers
        try:
            return dict(json.loads((self.path / SEAL).read_bytes())["predicate"]["verifiers"])
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise EvidenceError(f"{self.path / SEAL} cannot be read. `studyseal verify` says why.") from error


@dataclass(frozen=True)
class Caution:
    """A sentence on why the rows of these `runs`, in this `block` if it is set, are less than they seem.

    It is about comparing the runs, if there are several. With `sides`, it is only about comparing those groups.
    """

    text: str
    runs: tuple[str, ...]
    block: str | None = None
    sides: tuple[tuple[str, ...], ...] = ()

    def bears_on(self, table: Table) -> bool:
        rows = (row for row in table.dicts() if table.custom or self.block in (None, row["block"]))
        present, sides = {row["run"] for row in rows}, self.sides or [(run,) for run in self.runs]
        return sum(not present.isdisjoint(side) for side in sides) >= min(len(sides), 2)


@dataclass(frozen=True)
class Combined:
    """What `combine` gives. Each table starts with the column `run`, which holds the `name` of one of the `runs`."""

    runs: Sequence[Source]
    tables: Sequence[Table]
    cautions: Sequence[Caution]

    def cautions_for(self, table: Table) -> list[str]:
        """The cautions that bear on the rows of one of the tables."""
        cautions = (each.text for each in self.cautions if each.bears_on(table))
        return [*control_notes(table), *dict.fromkeys(cautions), *self._left_out_of(table)]

    def _left_out_of(self, table: Table) -> Iterator[str]:
        if table.name == sql.OVERALL:
            for run in self.runs:
                names = {each["name"] for each in database.read_sql(run.path)["tables"]}
                if sql.OVERALL not in names and (graded := sorted(names.intersection(sql.GRADED))):
                    yield f"{run.name} has no table {sql.OVERALL}. Its accuracy is in {in_words(graded)}."


def combine(sources: Sequence[Source]) -> Combined:
    """The tables of one or more runs and attachments, side by side. A folder that is named twice is shown once.

    Rows that answer the same question are neighbours, in the order of the runs. If the runs use several engines and
    some model's label does not name its own, the column `engine` follows `model`.
    """
    distinct: dict[Path, Source] = {}
    for source in sources:
        distinct.setdefault(source.path.resolve(), source)
    names = short_names([source.name or os.path.abspath(source.path) for source in distinct.values()])  # noqa: PTH100
    runs = [replace(source, name=name) for source, name in zip(distinct.values(), names, strict=True)]
    repeated = [run for run in runs if sum(each.path.resolve() == run.path.resolve() for each in sources) > 1]
    cautions = [
        *(Caution(f"{run.name} is named more than once, and shown once.", (run.name,)) for run in repeated),
        *(Caution(text, (run.name,)) for run in runs for text in _standing(run)),
        *_same_replies(runs),
        *_other_inputs(runs),
        *_other_verifiers(runs),
        *_other_models(runs),
    ]
    tables = list(map(_in_comparing_order, side_by_side({run.name: run.tables for run in runs})))
    return Combined(runs, _with_engines(tables, runs), cautions)


def short_names(places: Sequence[str]) -> list[str]:
    """The shortest end of each path that no other path has. An attachment is RUN/NAME."""
    paths = [Path(place).parts for place in places]

    def name(parts: tuple[str, ...]) -> str:
        attached = parts[-2:-1] == (ATTACHMENTS,)
        for length in range(3 if attached else 1, len(parts)):
            if sum(other[-length:] == parts[-length:] for other in paths) == 1:
                return "/".join((*parts[-length:-2], parts[-1]) if attached else parts[-length:])
        return str(Path(*parts))

    names = list(map(name, paths))
    return [short if names.count(short) == 1 else place for short, place in zip(names, places, strict=True)]


def control_notes(table: Table) -> list[str]:
    """What to say under a table that has a scripted control among its rows."""
    return [CONTROLS] * any(is_control(str(row.get("model"))) for row in table.dicts())


def _in_comparing_order(table: Table) -> Table:
    """Among neighbours, scripted controls come after the models."""
    if table.custom:
        return table
    table = replace(table, rows=tuple(sorted(table.rows, key=lambda row: is_control(str(row[1])))))
    return replace(table, rows=tuple(table.rows[index] for index in comparing_order(table)))


def _with_engines(tables: list[Table], runs: Sequence[Source]) -> list[Table]:
    engines = {
        (run.name, label): model.adapter
        for run in runs
        for model in run.header.models
        if model.reach != "nothing"
        for label in (model.label, model.setting_of or model.label)
    }
    if len(set(engines.values())) < 2 or all(engine in label for (_, label), engine in engines.items()):
        return tables
    return [
        table
        if table.custom
        else with_column(table, 2, "engine", [engines.get((str(row[0]), str(row[1]))) for row in table.rows])
        for table in tables
    ]


def _standing(run: Source) -> Iterator[str]:
    if not RunFolder(run.path).sealed:
        yield f"Partial: {run.name} is not sealed or verified, and its numbers may change."
    elif found := run.verification:
        if not found.passed:
            yield f"Not verified: a check of {run.name} {'failed' if found.failure else 'could not be made'}."
        if found.outdated:
            yield f"Outdated: a newer verifier has replaced the one that judged {run.name}."
        if any(audit.verdict == "inconsistent" for audit in found.audits):
            yield f"Inconsistent: an audit of {run.name} found replies that its reference would not have written."
    if run.mended:
        yield f"Mended: {run.name}. {run.mended}"
    if run.header.limit is not None:
        yield f"Pilot: {run.name} is only a draw of its study."


def _alike(runs: Sequence[Source], key: Callable[[Source], str]) -> dict[str, tuple[str, ...]]:
    """The names of the runs, by their value of `key`. Those for which it is empty are left out."""
    values = {run.name: value for run in runs if (value := key(run))}
    return {value: tuple(name for name in values if values[name] == value) for value in values.values()}


def _same_replies(runs: Sequence[Source]) -> Iterator[Caution]:
    for names in _alike(runs, lambda run: run.run_id).values():
        if len(names) > 1:
            yield Caution(f"{in_words(names)} are the same run: their rows count the same replies.", names)
    for first, second in itertools.combinations(runs, 2):
        if first.run_id != second.run_id and first.origins & second.origins:
            text = f"{first.name} and {second.name} are not independent: --reuse may have given them the same replies."
            yield Caution(text, (first.name, second.name))


def _other_verifiers(runs: Sequence[Source]) -> Iterator[Caution]:
    used = {pair for run in runs for pair in run.verifiers.items()}
    kinds = {kind for kind, count in Counter(kind for kind, _ in used).items() if count > 1}
    groups = _alike(runs, lambda run: ", ".join(sorted({run.verifiers[kind] for kind in kinds & set(run.verifiers)})))
    if sides := tuple(groups.values()):
        which = "; ".join(f"version {version} judged {in_words(names)}" for version, names in groups.items())
        yield Caution(f"The verifiers differ: {which}.", sum(sides, ()), sides=sides)
    for first, second in itertools.combinations(runs, 2):
        for name, digest in first.header.own_verifiers.items():
            if second.header.own_verifiers.get(name, digest) != digest:
                text = f"The verifier {name} has other code in {first.name} than in {second.name}."
                yield Caution(text, (first.name, second.name))


def _other_models(runs: Sequence[Source]) -> Iterator[Caution]:
    by_label: dict[str, dict[str, Mapping[str, object]]] = {}
    for run in runs:
        for model in run.header.models:
            by_label.setdefault(model.label, {})[run.name] = vars(model)
    for label, models in by_label.items():
        first, *others = models.values()
        if differing := [key for key in MODEL_SETTINGS if any(other[key] != first[key] for other in others)]:
            text = f"{label} is not set up alike in {in_words(list(models))}: see {in_words(differing)} in the plans."
            yield Caution(text, tuple(models))


def _other_inputs(runs: Sequence[Source]) -> Iterator[Caution]:
    """Blocks of one name whose prompts, expected answers or settings differ. Equal plans need not be read."""
    if len({run.path if run.mended else run.header.episodes_sha256 for run in runs}) < 2:
        return
    try:
        with with_views([run.path.resolve() for run in runs], ("run_files", "episodes")) as connection:
            asked, sent = (connection.execute(query).fetchall() for query in (_ASKED, _SENT))
    except duckdb.Error as error:
        raise EvidenceError(f"The runs' prompts cannot be compared: {str(error).splitlines()[0]}") from error
    yield from _other_prompts(runs, asked)
    yield from _other_settings(runs, sent)


def _in_block(runs: Sequence[Source], block: str, condition: str) -> str:
    return f"In block {block}" + f", condition {condition}" * any(len(run.header.conditions) > 1 for run in runs)


def _other_settings(runs: Sequence[Source], rows: Sequence[tuple[str, ...]]) -> Iterator[Caution]:
    from studyseal.harness.study.schema import Sampling

    # A hosted model is not sent the sampling settings that change nothing.
    neutral = Sampling().model_dump(exclude={"temperature"})
    for (block, condition, _), group in itertools.groupby(rows, lambda row: row[:3]):
        ways = [(path, neutral | json.loads(settings)) for *_, path, settings in group]
        by_run = {run.name: [way for path, way in ways if path == str(run.path.resolve())] for run in runs}
        names = tuple(name for name, own in by_run.items() if own)
        keys = [
            key
            for key in sorted({key for _, way in ways for key in way})
            if len({frozenset(repr(way.get(key)) for way in by_run[name]) for name in names}) > 1
        ]
        if keys:
            differ = f"{in_words(keys)} differ{'s' * (len(keys) == 1)} between {in_words(names)}"
            yield Caution(f"{_in_block(runs, block, condition)}, {differ}.", names, block)


def _other_prompts(runs: Sequence[Source], rows: Sequence[tuple[Any, ...]]) -> Iterator[Caution]:
    for (block, condition), group in itertools.groupby(rows, lambda row: row[:2]):
        _, _, holders, sizes, shared, answers = zip(*group, strict=True)
        size_of = dict(zip(holders, sizes, strict=True))
        prompts = {run.name: size for run in runs if (size := size_of.get(str(run.path.resolve())))}
        where = _in_block(runs, block, condition)
        each = in_words([f"{count:,} in {name}" for name, count in prompts.items()])
        names = in_words(list(prompts))
        differences = {
            f"the prompts differ: {each}, with {shared[0]:,} in common": max(sizes) > shared[0],
            f"the expected answers or the rules for reading them differ between {names}": any(answers),
        }
        yield from (Caution(f"{where}, {text}.", tuple(prompts), block) for text, holds in differences.items() if holds)
