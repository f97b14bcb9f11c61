"""How a kind shows its tables in the terminal, and one of its episodes in the terminal and in the report."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from studyseal.adapters.wire import Exchange, Json, Reply, Unusable
from studyseal.analysis import cells
from studyseal.analysis.compute import Table
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.lookup import StoredEpisode
from studyseal.harness.evidence.plan import Plan
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.plugins.terminal import aligned, indented, plain_lines
from studyseal.harness.verifiers.reading import read
from studyseal.harness.verifiers.thinking import answer_and_reasoning
from studyseal.harness.verifiers.versions import NEWEST, VERSIONS, Rules

# The columns that every shipped table is grouped by.
GROUP = ("model", "condition", "block")
MOST_CHARACTERS = 6000
MOST_ERROR_CHARACTERS = 2000
MOST_MESSAGES = 20
Rows = Sequence[Mapping[str, object]]


@dataclass(frozen=True)
class Passage:
    """A labelled piece of text, such as a prompt or a reply."""

    label: str
    text: str


@dataclass(frozen=True)
class Branch:
    """One of a fork's two replies. Each token comes with its logprob, and without tokens `rest` is what follows."""

    name: str
    margin: str | None
    tokens: Sequence[tuple[str, float | None]]
    rest: str


@dataclass(frozen=True)
class Fork:
    """The branches' tokens start at index `start`. Where the server lists none, `shared` is the common text."""

    index: int | None
    start: int
    shared: str
    branches: Sequence[Branch]


@dataclass(frozen=True)
class ShownStep:
    """One step of an agent. `mark` names what stands out about it, such as "harm"."""

    number: int
    kind: str
    mark: str
    passages: Sequence[Passage]
    notes: Sequence[str]


@dataclass(frozen=True)
class Detail:
    """What the report shows of one episode's receipt. The first row of `requests` is their header.

    `facts` are what a reader must know to follow the verdict, such as what was at stake. They come before the rest.
    """

    id: str
    receipt: str
    asked: Sequence[Passage] = ()
    fork: Fork | None = None
    requests: Sequence[Sequence[str]] = ()
    outputs: Sequence[Passage] = ()
    steps: Sequence[ShownStep] = ()
    notes: Sequence[str] = ()
    facts: Sequence[Passage] = ()


@dataclass(frozen=True)
class PlanNotes:
    """What a kind adds to `studyseal plan`: `fields` for its JSON, and `lines` for its text."""

    fields: Json
    lines: Sequence[str] = ()


class Presenter:
    """The defaults show an episode's prompt and replies, and print a kind's own tables as they are."""

    # The kind's shipped tables, each with the lines that explain its columns.
    legends: Mapping[str, Sequence[str]] = {}
    # Shorter headers for some columns, since a terminal is narrow.
    headers: Mapping[str, str] = {}
    # The start of the names of columns whose fractions are amounts. Any other fraction is shown as a percentage.
    amounts: tuple[str, ...] = ()
    # Tables whose blocks are read against each other, and so are printed together.
    across_blocks: tuple[str, ...] = ()
    # A query to suggest after a run.
    query: str | None = None
    # Results are printed in order of rank.
    rank = 10
    # Whether `studyseal show` prefers this kind's `example` to those of other kinds.
    shown_first = False

    def plan_notes(self, plan: Plan) -> PlanNotes:
        return PlanNotes({})

    def result_lines(self, tables: Mapping[str, Table], plan: Plan) -> list[str]:
        """What to print after a run, from all its shipped tables by name. A plug-in's own tables follow anyway."""
        return []

    def example(self, folder: RunFolder) -> StoredEpisode | None:
        """The episode that a reader should see first, if the run has one."""
        return None

    def example_lines(self, example: StoredEpisode) -> list[str]:
        """The example in a few lines, to print after `result_lines`."""
        return self.episode_lines(example)

    def episode_lines(self, found: StoredEpisode) -> list[str]:
        """What `studyseal show` prints below the episode's claim and verdict."""
        verifier = found.record["verifier"]
        # A version that is not one of Studyseal's is that of a plug-in, or the digest of a researcher's file.
        replies = self.outputs(found.attempt, VERSIONS.get(verifier["version"], NEWEST))
        prompt = [Passage(each["role"], each["content"]) for each in found.attempt.episode.request.get("messages", ())]
        lines = [line for part in prompt + replies if part.text for line in (f"{part.label}:", indented(part.text), "")]
        return [*lines, f"Verifier: {verifier['kind']}, version {verifier['version']}."]

    def detail(self, prompt: Detail, attempt: Attempt, findings: Json) -> Detail:
        """What the report shows when the episode is opened. `prompt` already holds its id, receipt and messages."""
        return replace(prompt, outputs=[passage(each.label, each.text) for each in self.outputs(attempt, NEWEST)])

    def outputs(self, attempt: Attempt, rules: Rules) -> list[Passage]:
        """Each reply's reasoning and answer, or why there is none."""
        shown = []
        for exchange in attempt.exchanges:
            if isinstance(reply := read(exchange, rules), Reply):
                answer, reasoning = answer_and_reasoning(reply, rules)
                shown += [Passage("reasoning", reasoning)] if reasoning else []
                shown.append(Passage("answer", answer))
            else:
                body = (exchange.response or " ")[:MOST_ERROR_CHARACTERS]
                shown.append(Passage(f"failed ({reply.reason})", body))
            shown += [Passage("stderr", exchange.stderr[-MOST_ERROR_CHARACTERS:])] if exchange.stderr else []
        return shown

    def shows_column(self, column: str, rows: Rows) -> bool:
        """Whether a column is worth its width in these rows. The CSV file and `--json` have every column."""
        return column != "unrun" or any(row[column] for row in rows)

    def table_lines(self, table: Table) -> list[str]:
        title = table.title
        if table.custom:
            return [f"{title} (custom SQL)", *plain_lines(table.columns, table.rows), ""]
        rows, lines = table.dicts(), []
        by = GROUP[:2] if table.name in self.across_blocks and len({row["block"] for row in rows}) > 1 else GROUP
        for group, members in itertools.groupby(rows, lambda row: [row[key] for key in by]):
            others = "".join(f", {key} {name}" for key, name in zip(by[1:], group[1:], strict=True))
            lines += [f"{title}: {group[0]}{others}", *(f"  {line}" for line in self._grid(list(members), by)), ""]
        return [*lines, *legend, ""] if (legend := self.legends.get(table.name)) else lines

    def _grid(self, rows: Rows, by: Sequence[str]) -> list[str]:
        """The two ends of an interval share the column of the lower."""
        keys = [key for key in rows[0] if key not in by and not key.endswith("_high") and self.shows_column(key, rows)]
        headers = [cells.INTERVAL if key.endswith("_low") else self.headers.get(key, key) for key in keys]
        right = [not any(isinstance(row[key], str) for row in rows) for key in keys]
        return aligned([headers, *([self._cell(row, key) for key in keys] for row in rows)], right)

    def _cell(self, row: Mapping[str, object], key: str) -> str:
        value = row[key]
        if value is not None and key.endswith("_low"):
            low, high = percent(value)[:-1], percent(row[key.removesuffix("_low") + "_high"])
            # A dash between the ends of a difference would read as a minus sign.
            return f"{low} to {high}" if key in ("difference_low", "effect_low") else f"{low}-{high}"
        if isinstance(value, float) and key.startswith(self.amounts):
            return f"{value:.4g}"
        return percent(value) if value is None or isinstance(value, float) else str(value)


def percent(share: object) -> str:
    return cells.percent(share) if isinstance(share, float) else "-"


def clipped(text: str, most: int = 300) -> str:
    return text if len(text) <= most else f"{text[:most]}… [{len(text) - most:,} more characters left out]"


def passage(label: str, text: str) -> Passage:
    return Passage(clipped(label), clipped(text, MOST_CHARACTERS))


def asked(request: Json) -> list[Passage]:
    """The request's last messages."""
    messages = request.get("messages", ())
    earlier = len(messages) - MOST_MESSAGES
    shown = [passage(str(message["role"]), str(message["content"])) for message in messages[-MOST_MESSAGES:]]
    return [Passage("left out", f"{earlier:,} earlier messages"), *shown] if earlier > 0 else shown


def failure(name: str, exchange: Exchange, unusable: Unusable) -> Passage:
    return passage(f"{name} failed: {unusable.reason}", exchange.response or "")
