"""JOINED:
Two runs beside each other, as lines for a terminal.

Says what a stranger's plan would do on this machine, and asks.
"""

import json
import sys
from collections.abc import Iterator, Sequence

from studyseal.adapters.wire import Json
from studyseal.harness.cli.summaries import estimates, plan_title
from studyseal.harness.cli.terminal import note
from studyseal.harness.compare.pairs import GROUP, Comparison
from studyseal.harness.compare.replicate import Replication, disclosure
from studyseal.harness.errors import InputError
from studyseal.harness.plugins.present import percent
from studyseal.harness.plugins.terminal import aligned, plain_lines, quoted
from studyseal.harness.verifiers.determinism.compare import shared_length

MOST_ROWS = 20
MOST_EPISODES = 50
MOST_FORKS = 10
WIDEST_CELL = 70
# What each command calls the two runs.
Names = tuple[str, str]
COMPARED = ("baseline", "second")
REPLICATED = ("original", "here")


def comparison_lines(found: Comparison) -> list[str]:
    changed = [{k: v for k, v in row.items() if k != "fork"} | {"fork": _where(row["fork"])} for row in found.changed]
    rates = [row | {"change": f"{row['change']:+.1%}"} for row in found.rates]
    return [
        f"Of the baseline's {found.episodes} episodes, {found.paired} have a pair and {found.scored} are scored."
        + f" {found.only_in_second} of the second run's have no pair." * bool(found.only_in_second),
        f"{len(found.matched)} are the same, {len(found.changed)} changed, and {len(found.varying)} vary anyway.",
        "",
        *_section("Changed", changed),
        *_fork_lines(found.changed, COMPARED),
        *_section("Listed apart", found.varying),
        *_section("Not scored", found.unscored),
        *_section("Over the scored pairs", rates, len(rates)),
        *_environment_lines(found, COMPARED),
    ]


def outcomes(found: Comparison) -> list[Json]:
    """Every pair, with those that need a look first."""
    lists = {"forked": found.changed, "not scored": found.unscored, "varies anyway": found.varying}
    return [row | {"outcome": name} for name, rows in (lists | {"matched": found.matched}).items() for row in rows]


def replication_lines(found: Comparison, headlines: Sequence[Json]) -> list[str]:
    episodes = [
        {key: row[key] for key in ("task_id", *GROUP)}
        | {"episode": row["second"], "outcome": row["outcome"], "detail": row.get("why") or _where(row.get("fork"))}
        for row in outcomes(found)
    ]
    rates = [_named(row | {side: _rate(row[side]) for side in COMPARED}, REPLICATED) for row in headlines]
    return [
        f"Of {found.episodes} episodes, {len(found.matched)} matched, {len(found.changed)} forked, "
        f"{len(found.varying)} vary anyway and {len(found.unscored)} are not scored.",
        "",
        *_section("Episodes", _without_constants(episodes), MOST_EPISODES),
        *_fork_lines(found.changed, REPLICATED),
        *_section("Rates, with their 95% intervals", _without_constants(rates), len(rates)),
        *_environment_lines(found, REPLICATED),
    ]


def _where(fork: Json | None) -> str:
    if fork is None:
        return ""
    place = f"turn {fork['turn']}" if "turn" in fork else fork["arm"]
    return place + ("" if fork["token"] is None else f", at token {fork['token']}")


def _fork_lines(changed: Sequence[Json], names: Names) -> list[str]:
    forked, lines = [row for row in changed if row["fork"]], []
    for row in forked[:MOST_FORKS]:
        fork = row["fork"]
        margins = ["" if margin is None else f"  (margin {margin:.4f} nats)" for margin in fork["margins"]]
        rests = [quoted(fork[side]) + margin for side, margin in zip(COMPARED, margins, strict=True)]
        texts = [("both:", quoted(fork["shared"])), *zip((f"{name}:" for name in names), rests, strict=True)]
        lines += [f"{row['task_id']} forks in {_where(fork)} (episode {row['second']})"]
        lines += [*(f"  {line}" for line in aligned(texts, [False, False])), ""]
    return lines + [f"--json lists {len(forked) - MOST_FORKS} more forks.", ""] * (len(forked) > MOST_FORKS)


def _rate(found: Json | None) -> str | None:
    if found is None or found["rate"] is None:
        return None
    return f"{percent(found['rate'])} ({percent(found['low'])[:-1]}-{percent(found['high'])})"


def _environment_lines(found: Comparison, names: Names) -> list[str]:
    rows = [_named(_near_difference(row), names) for row in found.environment]
    return _section("Environment", rows, len(rows)) or ["The boot receipts differ in nothing that they record.", ""]


def _near_difference(row: Json) -> Json:
    """Two command lines often agree for longer than a cell is wide."""
    start = shared_length(*(row[side] or "" for side in COMPARED)) - WIDEST_CELL // 3
    is_cut = start > 0 and any(len(row[side]) > WIDEST_CELL for side in COMPARED)
    return row | {side: f"...{row[side][start:]}" for side in COMPARED if is_cut}


def _named(row: Json, names: Names) -> Json:
    renamed = dict(zip(COMPARED, names, strict=True))
    return {renamed.get(key, key): value for key, value in row.items()}


def _without_constants(rows: list[Json]) -> list[Json]:
    constant = [key for key in ("model", "condition") if len({row[key] for row in rows}) == 1]
    return [{key: value for key, value in row.items() if key not in constant} for row in rows]


def _section(title: str, rows: list[Json], most: int = MOST_ROWS) -> list[str]:
    if not rows:
        return []
    columns = [key for key in rows[0] if any(row[key] != "" for row in rows[:most])]
    cells = [[_cut(row[key]) for key in columns] for row in rows[:most]]
    more = [f"and {len(rows) - most} more, which --json lists"] * (len(rows) > most)
    return [title, *(f"  {line}" for line in (*plain_lines(columns, cells), *more)), ""]


def _cut(value: object) -> object:
    return f"{str(value)[: WIDEST_CELL - 3]}..." if len(str(value)) > WIDEST_CELL else value


SAME_FILE = {None: "", True: ", the same file as the original's", False: ", another file than the original's"}


def announce(replica: Replication) -> None:
    original, plan = replica.original.plan, replica.resolved.plan
    lines = [f"{plan_title(plan)}. The original verifies, with seal {replica.original.verification.seal_sha256}"]
    if replica.changes:
        lines += [f"Its plan {original.sha256} becomes {plan.sha256}:", *(f"  {line}" for line in replica.changes)]
    else:
        lines += [f"The plan is unchanged: {plan.sha256}"]
    for label, model in replica.resolved.models.items():
        if model.is_launched:
            lines += [
                f"{label}: weights from {model.path or f'the Hub, {model.name} at ' + (model.revision or 'main')}"
            ]
    note("\n".join(lines))


def obtain_consent(replica: Replication, *, yes: bool) -> None:
    found = disclosure(replica)
    if not any(found.values()):
        return
    note("\n".join(["", *_lines(found, replica), ""]))
    if yes:
        return
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise InputError("There is no terminal to ask on, so nothing was run. Read the above, and add --yes to agree.")
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InputError("Nothing was run.")


def _lines(found: Json, replica: Replication) -> Iterator[str]:
    """A stranger's text is quoted in ASCII, so that it can neither hide a character nor pass for a line of ours."""
    for program in found["programs"]:
        path = program["executable"]
        what = json.dumps(path) + SAME_FILE[program["as_original"]] if path else f"the {program['adapter']} engine"
        yield f"Model {json.dumps(program['model'])} runs this, with your rights and variables, and no sandbox:"
        yield f"  program   {what}"
        yield from (f"  argument  {json.dumps(argument)}" for argument in program["args"])
        yield from (f"  variable  {json.dumps(f'{name}={value}')}" for name, value in program["env"].items())
        yield f"  folder    {json.dumps(program['folder']) if program['folder'] else 'an empty one'}"
    used = {row["model"]: row for row in estimates(replica.resolved)} if found["endpoints"] else {}
    for endpoint in found["endpoints"]:
        yield from _endpoint_lines(endpoint, used[endpoint["model"]], replica.resolved.max_cost)
    if found["limits"]:
        raised = ", ".join(f"{name} {value:,}" for name, value in found["limits"].items())
        yield f"Its scenarios run in the sandbox with limits above the defaults: {raised}."


def _endpoint_lines(endpoint: Json, used: Json, max_cost: float | None) -> Iterator[str]:
    address, key = endpoint["address"], endpoint["key"]
    cost = "unknown" if used["cost"] is None else f"at most about ${used['cost']:,.4f}, before calibration and retries"
    yield f"Model {json.dumps(endpoint['model'])} sends requests for {json.dumps(endpoint['name'])}:"
    yield f"  address   {json.dumps(address) if address else 'the one that litellm has for this provider'}"
    yield f"  key       {f'${key}' if key else 'none' if address else 'whichever litellm finds for this provider'}"
    yield "  use       {requests:,} requests, {input_tokens:,} input and {output_tokens:,} output tokens".format(**used)
    yield f"  cost      {cost}" + ("" if max_cost is None else f"; the run stops at ${max_cost:g}")
    yield from [f"  fields    {json.dumps(endpoint['fields'])}"] * bool(endpoint["fields"])
