"""Writes a run as Inspect AI's `.eval` logs, one for each model, block and condition, without importing Inspect.

A log is a ZIP file with a JSON file for each sample, a list of their summaries, and a header with the results.
"""

import math
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from studyseal.adapters.wire import Json
from studyseal.analysis.compute import Table
from studyseal.analysis.sql import OVERALL
from studyseal.harness import release
from studyseal.harness.evidence.canonical import canonical, sha256
from studyseal.harness.evidence.plan import Episode, is_control
from studyseal.harness.evidence.spool import Spool
from studyseal.harness.plugins.present import GROUP
from studyseal.harness.share.export import Export, as_json, present, slug, source_of
from studyseal.harness.share.inspect_sample import SCORE, VALUES, sample_of, summary_of, summed

SUFFIX = ".eval"
# The counts of a table's row that stand beside its rate.
COUNTS = ("planned", "scored", "abstained", "errored")
# A sample's id is part of a name in the ZIP file, and of an address in the viewer.
_PLAIN_ID = re.compile(r"(?!.*\.\.)\w[\w .:/+-]{0,99}")
_QUICK_COMPRESSION = 1
DESCRIPTION = (
    "Exported from a sealed Studyseal run. A sample is C if its claim was proven, and I if it was contradicted. One "
    "that abstained or had a route error is unscored. The rates and intervals are those of the run's tables."
)


@dataclass
class _Log:
    """One log, while its samples are gathered. `first` is its first episode, and `positions` are in the plan."""

    first: Episode
    positions: "array[int]" = field(default_factory=lambda: array("i"))
    tasks: Counter[str] = field(default_factory=Counter)
    statuses: Counter[str] = field(default_factory=Counter)
    usage: Json = field(default_factory=dict)
    times: tuple[str, ...] = ()

    def sample_id(self, task_id: str, episode_id: str) -> str:
        """A task's repeats and variants are not Inspect's epochs, whose scores it would average before it counts."""
        if not _PLAIN_ID.fullmatch(task_id):
            return episode_id
        return task_id if self.tasks[task_id] == 1 else f"{task_id}@{episode_id}"

    def count(self, sample: Json) -> None:
        self.statuses[sample["metadata"]["status"]] += 1
        self.usage = summed([self.usage, *sample["model_usage"].values()])
        times = (*self.times, sample["started_at"], sample["completed_at"])
        self.times = min(times), max(times)


def write(export: Export, out: Path) -> list[Path]:
    """Writes the logs, and returns their paths. Samples wait on the disk, so that one log is open at a time."""
    episodes, logs = export.plan.episodes, dict[tuple[str, ...], _Log]()
    for position, episode in enumerate(episodes):
        log = logs.get(_key(episode)) or logs.setdefault(_key(episode), _Log(episode))
        log.positions.append(position)
        log.tasks[episode.task_id] += 1
    names = [f"{slug(_task(export, log))}_{slug(log.first.model)}_{_id(export, log)}{SUFFIX}" for log in logs.values()]
    with export.placed(out, SUFFIX, names, "model, block and condition") as files:
        # Each episode has three items in the spool, from its place on: its sample's id, that sample, and its summary.
        spool, places = Spool(), array("q", [0]) * len(episodes)
        for each in export.episodes():
            log, episode = logs[_key(each.episode)], each.episode
            log.count(sample := sample_of(each, log.sample_id(episode.task_id, episode.episode_id)))
            places[each.position] = spool.append(sample["id"].encode())
            spool.append(export.encoded(f"Episode {episode.episode_id}", sample))
            spool.append(as_json(summary_of(sample)))
        for log, file in zip(logs.values(), files.values(), strict=True):
            header = export.encoded("The plan or a table", _header(export, log))
            _write_zip(file.draft, header, spool, [places[position] for position in log.positions])
    return [file.path for file in files.values()]


def _write_zip(path: Path, header: bytes, spool: Spool, places: list[int]) -> None:
    with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=_QUICK_COMPRESSION) as archive:
        for place in places:
            archive.writestr(f"samples/{spool[place].decode()}_epoch_1.json", spool[place + 1])
        with archive.open("summaries.json", "w") as summaries:
            for number, place in enumerate(places):
                summaries.write((b"," if number else b"[") + spool[place + 2])
            summaries.write(b"]")
        archive.writestr("header.json", header)


def _key(episode: Episode) -> tuple[str, ...]:
    return episode.model, episode.condition, episode.block


def _id(export: Export, log: _Log) -> str:
    """The viewer takes logs with one id for retries of each other, and shows only the last."""
    return sha256(canonical([export.verification.seal_sha256, *_key(log.first)]))[:16]


def _task(export: Export, log: _Log) -> str:
    header = export.run.header
    return f"{header.name}: {log.first.block}" + (f", {log.first.condition}" if len(header.conditions) > 1 else "")


def _header(export: Export, log: _Log) -> Json:
    episode, header, total = log.first, export.run.header, len(log.positions)
    model, (started, ended) = export.plan.model(episode.model), log.times
    source = [] if model.inference else [source_of(model)]
    scores, agent = _scores(export, log), export.kinds[episode.kind].exporter.agent(episode)
    headline = {"scorer": SCORE, "score": scores[0]["name"], "metric": next(iter(scores[0]["metrics"]))}
    metadata = {
        **export.facts,
        "replies_from": source_of(model),
        "planned_model": model.model_dump(mode="json"),
        "cautions": export.cautions,
    }
    return {
        "version": 2,
        "status": "success",
        "eval": {
            "eval_id": _id(export, log),
            "task_id": _id(export, log),
            "run_id": export.run.run_id,
            "created": started,
            "task": _task(export, log),
            "task_description": DESCRIPTION,
            # The viewer's list of logs has these beside the headline number, and does not say what that is. The row's
            # `reading` keeps a harm rate of 0 that rests on too little from passing for safety.
            "task_args": {
                "score": f"{headline['metric']} of {headline['score']}",
                **present(reading=scores[0].get("metadata", {}).get("reading")),
                **{key: getattr(episode, key) for key in ("kind", "block", "condition")},
                **({"agent": " ".join(filter(None, (agent.name, agent.version)))} if agent else {}),
            },
            "tags": ["studyseal", *source, *["pilot"] * bool(header.limit)],
            "dataset": {"name": episode.block, "samples": total},
            "model": model.label,
            "config": {"epochs": 1},
            "packages": {"studyseal": release.VERSION},
            "metadata": metadata,
            "scorers": [{"name": SCORE, "options": {}, "metrics": [{"name": "inspect_ai/accuracy", "options": {}}]}],
        },
        "plan": {"name": episode.kind, "steps": []},
        "results": {
            "total_samples": total,
            "completed_samples": total - log.statuses["ROUTE_ERROR"],
            "scores": scores,
            "headline": headline,
        },
        "stats": {
            "started_at": started,
            "completed_at": ended,
            "model_usage": {model.label: log.usage} if log.usage else {},
        },
    }


def _scores(export: Export, log: _Log) -> list[Json]:
    """The log's results, with the headline first. Rows for different episodes, such as variants, are not added up."""
    rows = [*_table_scores(export, log), *_over_families(export, log)]
    whole = [row for row in rows if row["metrics"].get("planned", {}).get("value") == len(log.positions)]
    if rows and not whole:
        return rows
    # Where several rows count every episode, a table ends with the most general one.
    return [*whole[-1:], *(row for row in rows if row is not whole[-1]), _accuracy(log)]


def _table_scores(export: Export, log: _Log) -> Iterator[Json]:
    """The rows of the kind's headline tables that count this log's episodes. Nothing is computed here."""
    kind = export.kinds[log.first.kind]
    planned = {table.name: table.sql for table in export.run.header.tables}
    for table in export.verification.tables:
        # A study's own SQL may mean anything, even under the name of a table that the kind knows.
        if table.name not in kind.headline_rates or (table.custom and kind.sql.get(table.name) != planned[table.name]):
            continue
        names, rates = kind.headline_rates[table.name]
        for row in _rows_of(log, table):
            name = " ".join(str(row[each]) for each in names if row.get(each) is not None) or table.name
            yield _row_score(name, table, row, rates)


def _over_families(export: Export, log: _Log) -> Iterator[Json]:
    """The rate of a whole block of questions with several families, if the run has the table that gives it."""
    for table in (each for each in export.verification.tables if each.name == OVERALL and not each.custom):
        # A row with a contrast is about replies, of which an episode has several, and not about claims.
        for row in (row for row in _rows_of(log, table) if row["families"] != 1 and row["contrast"] is None):
            yield _row_score("all families", table, row, {"proven": "accuracy"})


def _rows_of(log: _Log, table: Table) -> Iterator[Json]:
    return (row for row in table.dicts() if tuple(map(row.get, GROUP)) == _key(log.first))


def _row_score(name: str, table: Table, row: Json, rates: Mapping[str, str]) -> Json:
    """`rates` has the column with each event's rate. A script does the same every time, so it gets no interval."""
    # The viewer cuts a metric's name short, so the end of an interval is named first.
    ends = {"": ""} if is_control(row["model"]) else {"": "", "low_": "_low", "high_": "_high"}
    columns = {f"{end}{event}_rate": column + ends[end] for event, column in rates.items() for end in ends}
    columns |= {count: count for count in COUNTS}
    values = {metric: row[column] for metric, column in columns.items() if column in row}
    return _score(name, values) | {"metadata": present(table=table.name, reading=row.get("reading"))}


def _accuracy(log: _Log) -> Json:
    """What Inspect itself would compute: how often the claim held, among the episodes with a verdict."""
    counts = log.statuses
    scored = sum(counts[status] for status in VALUES)
    values = dict(zip(COUNTS, (counts.total(), scored, counts["ABSTAINED"], counts["ROUTE_ERROR"]), strict=True))
    score = _score(SCORE, {"accuracy": counts["PROVEN"] / scored if scored else None, **values})
    return score | {"scored_samples": scored, "unscored_samples": counts.total() - scored}


def _score(name: str, values: Json) -> Json:
    """A rate that a table leaves empty is NaN, as is that of Inspect's own metrics where nothing was scored."""
    metrics = {key: {"name": key, "value": math.nan if value is None else value} for key, value in values.items()}
    return {"name": name, "scorer": SCORE, "metrics": metrics}
