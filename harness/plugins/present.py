"""How a kind shows its tables in the terminal, and one of its episodes in the terminal and in the report."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from rich.cells import cell_len

from studyseal.adapters.wire import Exchange, Json, Reply, Unusable
from studyseal.analysis import cells
from studyseal.analysis.compute import Table
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.lookup import StoredEpisode
from studyseal.harness.evidence.plan import Plan
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.plugins.meanings import meaning
from studyseal.harness.plugins.terminal import WIDTH, aligned, command_lines, filled, indented, plain_lines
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
    # By table, a query to suggest below it.
    queries: Mapping[str, str] = {}
    # Results are printed in order of rank.
    rank = 10
    # Whether this kind's `example` is preferred to those of other kinds.
    shown_first = False

    def plan_notes(self, plan: Plan) -> PlanNotes:
        return PlanNotes({})

    def example(self, folder: RunFolder) -> StoredEpisode | None:
        """The episode that a reader should see first, if the run has one."""
        return None

    def example_lines(self, example: StoredEpisode) -> list[str]:
        """The example for the end of a run: what follows "Example: ", and a few lines more. Long ones are cut."""
        return [example.attempt.episode.task_id, *self.episode_lines(example)]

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

    def grouped_by(self, table: Table) -> Sequence[str]:
        """The columns whose values go into a heading."""
        across = table.name in self.across_blocks and len({row["block"] for row in table.dicts()}) > 1
        return GROUP[:2] if across else GROUP

    def table_lines(self, table: Table) -> list[str]:
        if table.custom:
            return [f"{table.title} (custom SQL)", *plain_lines(table.columns, table.rows), ""]
        rows, by, lines = table.dicts(), self.grouped_by(table), []
        for group, members in itertools.groupby(rows, lambda row: [row[key] for key in by]):
            names = ", ".join(
                str(name) if key == "model" else f"{key} {name}" for key, name in zip(by, group, strict=True)
            )
            lines += filled(f"{table.title}: {names}", hanging="    ")
            lines += [*(line and f"  {line}" for line in self._grid(list(members), by)), ""]
        reasons = dict.fromkeys(str(row[key]) for row in rows for key in ("reason", "cache_reason") if row.get(key))
        legend = [
            *self.legends.get(table.name, ()),
            *(f"{each}: {meaning(each)}." for each in reasons if meaning(each)),
        ]
        below = [line for sentence in legend for line in filled(sentence)]
        if query := self.queries.get(table.name):
            below += ["To list the episodes:", *command_lines(["studyseal", "query", "RUN", query])]
        return [*lines, *below, ""] if rows and below else lines

    def _grid(self, rows: Rows, by: Sequence[str]) -> list[str]:
        """The two ends of an interval share the column of the lower."""
        keys = [key for key in rows[0] if key not in by and not key.endswith("_high") and self.shows_column(key, rows)]
        columns = {}
        for key in keys:
            header = cells.INTERVAL if key.endswith("_low") else self.headers.get(key, key)
            is_text = any(isinstance(row[key], str) for row in rows)
            columns[key] = [header, *(self._cell(row, key) for row in rows)], not is_text
        # A row is known by the words before its first count. Of those, later panels repeat only what tells rows apart.
        labels = itertools.takewhile(lambda key: not any(cells.is_number(row[key]) for row in rows), keys)
        return _panels(columns, [key for key in labels if len(set(columns[key][0][1:])) > 1])

    def _cell(self, row: Mapping[str, object], key: str) -> str:
        value = row[key]
        if value is not None and key.endswith("_low"):
            low, high = percent(value)[:-1], percent(row[key.removesuffix("_low") + "_high"])
            # A dash between the ends of a difference would read as a minus sign.
            return f"{low} to {high}" if key in ("difference_low", "effect_low") else f"{low}-{high}"
        if isinstance(value, float) and key.startswith(self.amounts):
            return f"{value:.4g}"
        return percent(value) if value is None or isinstance(value, float) else str(value)


def _panels(columns: Mapping[str, tuple[Sequence[str], bool]], labels: Sequence[str]) -> list[str]:
    """Columns, each with whether it is right-aligned, in as many panels below each other as the screen's width needs.

    A panel holds at least one column besides the `labels`, and an interval stays beside its rate.
    """

    def lines(keys: Sequence[str]) -> list[str]:
        return aligned(zip(*(columns[key][0] for key in keys), strict=True), [columns[key][1] for key in keys])

    widths = {key: cell_len(max(lines([key]), key=cell_len)) + 2 for key in columns}
    panels: list[list[str]] = [[]]
    for key in (key for key in columns if not key.endswith("_low")):
        together = [key, *[f"{key}_low"] * (f"{key}_low" in columns)]
        is_full = sum(widths[each] for each in (*panels[-1], *together)) > WIDTH
        if is_full and key not in labels and set(panels[-1]) - set(labels):
            panels.append([each for each in labels if each in panels[-1]])
        panels[-1] += together
    return [line for panel in panels for line in ("", *lines(panel))][1:]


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
