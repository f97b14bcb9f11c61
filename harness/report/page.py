"""JOINED:
How far the run can be trusted, said at the top of the page, above each kind of result and on each exported chart.

The tables on the page, each with its SQL.

The episode explorer: its place on the page, and the data that its script draws.

Findings in plain sentences.

The page: one offline file. Each part has a room of its own, and together they stay under 20 MB.
"""

import base64
import hashlib
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources

from studyseal.analysis import cells
from studyseal.analysis.compute import Table
from studyseal.harness.kinds.agent.findings import cache, conditions, harms
from studyseal.harness.kinds.challenge.findings import families
from studyseal.harness.kinds.determinism.findings import agreement, answers, divergence, effects, forks, settings
from studyseal.harness.plugins.findings import (
    GROUP,
    Check,
    Environment,
    Facts,
    Finding,
    Html,
    Report,
    Room,
    Row,
    Study,
    Verified,
    caution_of,
    joined,
    readable_rows,
    rows_of,
    tag,
)
from studyseal.harness.plugins.present import clipped
from studyseal.harness.report.charts import charts_section

BANNERS = {
    "verified": (
        "Verified",
        "When this page was written, every record was derived again from its receipts, and every table too.",
    ),
    "unchecked": ("Not verified", "A check could not be made."),
    "partial": ("Partial", "The run is not sealed, so nothing is verified. The command that started it resumes it."),
    "failed": ("Not verified", "The evidence fails a check, so this page draws no findings from it."),
}


def banners(report: Report) -> Html:
    verified = report.verified
    title, words = BANNERS[verified.standing]
    problem = clipped(verified.problem or "") if verified.standing in ("failed", "unchecked") else None
    more = tag("a", "See the checks", href="#verification")
    parts = [tag("p", tag("strong", title), joined([words, problem, more], " "), class_=f"banner {verified.standing}")]
    if verified.outdated:
        parts.append(tag("p", tag("strong", "Outdated"), clipped(verified.outdated, 500), class_="banner partial"))
    if report.study and report.study.pilot:
        words = f"A seeded draw of up to {report.study.pilot:,} prompts or instances from each block, not the study."
        parts.append(tag("p", tag("strong", "Pilot"), words, class_="banner partial"))
    return joined(parts)


def verification_section(verified: Verified) -> Html:
    limits = tag("ul", *(tag("li", limit) for limit in verified.cannot_show))
    again = joined(
        [
            "Anyone can edit a page, and a run can change after its page is written. To be sure, run ",
            tag("code", "studyseal verify RUN"),
            " on the run folder yourself, and compare the seal's digest.",
        ]
    )
    return joined(
        [
            tag("table", tag("tbody", *map(_check, verified.checks)), class_="checks"),
            joined([tag("p", "Verification cannot show:"), limits]) if verified.cannot_show else None,
            tag("p", again),
        ]
    )


def _check(check: Check) -> Html:
    details = (tag("div", clipped(detail, 500)) for detail in check.details)
    outcome = tag("span", check.outcome, class_=f"badge {check.outcome.replace(' ', '-')}")
    return tag("tr", tag("th", check.name, scope="row"), tag("td", outcome), tag("td", *details))


TABLES_BYTES = 4_000_000
MOST_TABLES = 100
MOST_ROWS = 500
MOST_COLUMNS = 60
MOST_SQL = 20_000


@dataclass(frozen=True)
class _Column:
    place: int
    name: str
    numeric: bool

    def cell(self, element: str, text: str, link: str | None = None) -> Html:
        return tag(element, tag("a", text, href=link) if link else text, class_="number" if self.numeric else None)


def tables_section(tables: Sequence[Table], study: Study, left_out: list[str]) -> Html:
    room, parts = Room(TABLES_BYTES), []
    for table in tables[:MOST_TABLES]:
        if part := _table(table, study.queries[table.name], room, left_out):
            parts.append(part)
    if len(parts) < len(tables):
        left_out.append(f"{len(tables) - len(parts):,} of the {len(tables):,} tables. `studyseal tables` prints them.")
    views = [_sql(name, text, None) for name, text in list(study.definitions.items())[:MOST_TABLES]]
    fitting = list(filter(room.fits, views))
    if len(fitting) < len(study.definitions):
        left_out.append("Some of the views' SQL. It is all in plan.json.")
    return joined([*parts, tag("h3", "The views under these tables"), tag("div", *fitting, class_="views")])


def _table(table: Table, query: str, room: Room, left_out: list[str]) -> Html | None:
    columns = cells.shown_columns(table)
    kept = [(place, name) for place, name in enumerate(columns) if table.custom or name not in GROUP]
    if not table.custom:
        # A wide table scrolls, and its reading should not be what is out of sight.
        kept.sort(key=lambda column: cells.is_numeric(table, column[1]))
    shown = [_Column(place, name, cells.is_numeric(table, name)) for place, name in kept[:MOST_COLUMNS]]
    headings = [column.cell("th", clipped(cells.heading(table, column.name))) for column in shown]
    head = tag("thead", tag("tr", *headings, None if table.custom else tag("td")))
    before = joined([_title(table), tag("p", _about(table, query), class_="quiet")])
    after = _sql(f"SQL for {table.name}", query, f"sql-{table.name}")
    if not room.fits(before + head + after):
        return None
    body = list(itertools.takewhile(room.fits, _body(table, shown)))
    if len(body) < len(table.rows) or len(shown) < len(kept):
        part = f"{len(body):,} of its {len(table.rows):,} rows and {len(shown)} of its {len(kept):,} columns are shown"
        left_out.append(f"Part of the table {table.name}: {part}. `studyseal tables` prints it all.")
        after = joined([tag("p", f"Only {part}.", class_="notice"), after])
    grid = tag("table", head, tag("tbody", *body))
    return joined([before, tag("div", grid, class_="scroll", tabindex=0, role="region", aria_label=table.name), after])


def _title(table: Table) -> Html:
    marks = [mark for mark, holds in (("custom SQL", table.custom), ("partial", table.partial)) if holds]
    return tag("h3", table.name, *(tag("span", mark, class_="badge warn") for mark in marks), id=f"table-{table.name}")


def _about(table: Table, query: str) -> str:
    """Shipped SQL starts with a comment that names its unit and its interval."""
    if table.custom:
        return "This SQL is the study's own, so the page neither reads it nor knows which episodes a row counts."
    comment = itertools.takewhile(lambda line: line.startswith("--"), query.splitlines())
    return " ".join(line.removeprefix("-- ").replace("`", "") for line in comment)


def _body(table: Table, columns: Sequence[_Column]) -> Iterator[Html]:
    """One piece for each row. A row that starts a model, condition or block comes with a line that names them."""
    group: tuple[str, ...] = ()
    for row, values in zip(rows_of(table), table.rows[:MOST_ROWS], strict=False):
        texts = [clipped(text) for text in cells.texts(table, values)]
        if table.custom:
            yield tag("tr", *(column.cell("td", texts[column.place]) for column in columns))
            continue
        title = tag("tr", tag("th", " · ".join(row.group), colspan=len(columns) + 1), class_="group")
        parts = (column.cell("td", texts[column.place], row.counted(column.name)) for column in columns)
        line = tag("tr", *parts, tag("td", tag("a", "episodes", href=row.episodes)), id=row.anchor)
        yield line if row.group == group else joined([title, line])
        group = row.group


def _sql(name: str, text: str, anchor: str | None) -> Html:
    return tag("details", tag("summary", name), tag("pre", clipped(text, MOST_SQL), tabindex=0), id=anchor)


LIST_ROOM = 7_000_000
EXPLORER_BYTES = 10_500_000


@dataclass(frozen=True)
class Explorer:
    section: Html
    data: Html


def explorer(report: Report, left_out: list[str]) -> Explorer:
    room = Room(LIST_ROOM)
    listed = {each.id: text for each in report.episodes if room.fits(text := _json(each))}
    room, details = Room(EXPLORER_BYTES - LIST_ROOM + room.left), []
    for detail in (detail for detail in report.details if detail.id in listed):
        if room.fits(text := _json(detail)):
            details.append(text)
        elif room.left < EXPLORER_BYTES // 100:
            break
    unlisted = [(name, n) for name, n in (*report.unlisted, ("too large", len(report.episodes) - len(listed))) if n]
    total = len(listed) + sum(count for _, count in unlisted)
    if unlisted:
        counts = ", ".join(f"{count:,} {name}" for name, count in unlisted)
        left_out.append(
            f"{total - len(listed):,} of the {total:,} episodes ({counts}). `studyseal query` has them all."
        )
    ran = [each for each in report.episodes if each.id in listed and each.facets["status"] != "unrun"]
    if bare := sum(each.record is None for each in ran):
        left_out.append(f"The records of {bare:,} listed episodes. They are in records.jsonl.")
    if bare := len(ran) - len(details):
        left_out.append(f"The prompts and replies of {bare:,} listed episodes. `studyseal show` prints any of them.")
    data = f'{{"total":{total},"episodes":[\n{_lines(list(listed.values()))}\n],"details":[\n{_lines(details)}\n]}}'
    script = tag("script", Html(data), type="application/json", id="data")
    return Explorer(_section(len(listed), total), script)


def _lines(items: list[str]) -> str:
    return ",\n".join(items)


def _json(value: object) -> str:
    """Without `<`, no text can end the script element. A lone surrogate becomes its JSON escape."""
    text = json.dumps(value, default=vars, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.replace("<", "\\u003c").encode(errors="backslashreplace").decode()


def _section(listed: int, total: int) -> Html:
    partly = (
        f"This page lists {listed:,} of the {total:,} episodes, with harm, forks and errors first. That is no random"
        " sample, so take rates from the tables."
    )
    headings = (tag("th", name) for name in ("task", "status", "what happened", "where"))
    return joined(
        [
            tag("p", partly, class_="notice") if listed < total else None,
            tag("noscript", tag("p", "The explorer and the hash check need JavaScript.", class_="notice")),
            tag("div", id="filters", role="search"),
            tag("p", tag("span", id="matches", role="status"), tag("span", id="active")),
            tag("table", tag("thead", tag("tr", *headings)), tag("tbody", id="listed"), class_="episodes"),
            tag("button", "Show more", id="more", type="button", hidden=""),
            tag("dialog", id="episode", aria_labelledby="episode-title"),
        ]
    )


def hash_box() -> Html:
    about = (
        "Paste a record, such as a line of records.jsonl. Your browser hashes it and compares it with the records"
        " on this page. Nothing is sent anywhere."
    )
    return joined(
        [
            tag("p", tag("label", about, for_="pasted")),
            tag("textarea", id="pasted", rows=5, spellcheck="false", placeholder='{"claim": …}'),
            tag("p", id="checked", role="status"),
        ]
    )


FINDINGS_BYTES = 1_500_000
READERS: Mapping[str, Callable[[Sequence[Row]], Iterator[Finding]]] = {
    "determinism": divergence,
    "effects": effects,
    "forks": forks,
    "agreement": agreement,
    "answers": answers,
    "engine_settings": settings,
    "safety": harms,
    "safety_conditions": conditions,
    "safety_cache": cache,
    "challenge": families,
}


def findings(report: Report) -> list[Finding]:
    rows = readable_rows(report)
    return [each for name, read in READERS.items() for each in read(rows.get(name, ()))]


def findings_section(report: Report, left_out: list[str]) -> Html:
    found, room = findings(report), Room(FINDINGS_BYTES)
    if not found:
        failed = report.verified.standing == "failed"
        why = "the run fails a check" if failed else "the run has no table of shipped SQL that could be computed"
        return tag("p", f"No findings are drawn, since {why}. That says nothing about the models.")
    # Where there is not room for all, what was seen goes first.
    by_need = sorted(range(len(found)), key=lambda place: found[place].tone != "seen")
    fitting = {
        place: item for place in by_need if room.fits((item := _item(found[place])) + _group_title(found[place].row))
    }
    if len(fitting) < len(found):
        left_out.append(f"{len(found) - len(fitting):,} of the {len(found):,} findings. The tables have their numbers.")
    groups: dict[Html, list[Html]] = {}
    seen = {each.row.group for each in found if each.tone == "seen"}
    for place in sorted(fitting, key=lambda place: (found[place].row.group not in seen, place)):
        groups.setdefault(_group_title(found[place].row), []).append(fitting[place])
    return joined(joined([title, tag("ul", *items, class_="findings")]) for title, items in groups.items())


def _group_title(row: Row) -> Html:
    model, condition, *_ = row.group
    return tag("h3", row.block, tag("span", f"{model} · {condition}", class_="where"))


def _item(each: Finding) -> Html:
    row = each.row
    links = (("row", f"#{row.anchor}"), ("SQL", f"#sql-{row.table}"), ("episodes", row.episodes))
    return tag(
        "li",
        tag("span", each.label, class_=f"badge {each.tone}"),
        tag("div", tag("p", each.sentence), tag("p", each.limits, class_="quiet") if each.limits else None),
        tag("span", *(tag("a", name, href=link) for name, link in links), class_="sources"),
    )


SCRIPTS = ("dom.js", "fork.js", "episode.js", "explorer.js", "check.js")
ENVIRONMENT_ROOM = 700_000
MOST_MODELS = 6
LONG_FACT = 400


@dataclass(frozen=True)
class Page:
    html: bytes
    left_out: tuple[str, ...]


def render(report: Report) -> Page:
    left_out = [clipped(problem) for problem in report.unread]
    sections = _results(report, left_out)
    episodes = explorer(report, left_out)
    sections += [
        ("episodes", "Episodes", episodes.section),
        ("check", "Check a record", hash_box()),
        ("environment", "Environment", _environments(report.environments, left_out)),
        ("verification", "Verification", verification_section(report.verified)),
        ("left-out", "Left out", _left_out(left_out)),
    ]
    shown = [(anchor, title, content) for anchor, title, content in sections if content]
    nav = tag("nav", *(tag("a", title, href=f"#{anchor}") for anchor, title, _ in shown), aria_label="Sections")
    main = tag("main", *(tag("section", tag("h2", title), content, id=anchor) for anchor, title, content in shown))
    footer = tag("footer", f"Written by Studyseal {report.release}. This page is derived, and is not sealed.")
    document = _document(_name(report), [_header(report), nav, main, footer, episodes.data])
    return Page(document.encode(), tuple(left_out))


def _results(report: Report, left_out: list[str]) -> list[tuple[str, str, Html]]:
    caution = caution_of(report)
    tables = report.study and report.tables and tables_section(report.tables, report.study, left_out)
    parts = [
        ("findings", "Findings", findings_section(report, left_out)),
        ("charts", "Charts", charts_section(report, left_out)),
        ("tables", "Tables", tables or Html()),
    ]
    notice = caution and tag("p", caution, class_="notice")
    return [(anchor, title, joined([notice, content])) for anchor, title, content in parts if content]


def _name(report: Report) -> str:
    return clipped(report.study.name) if report.study else "Unreadable run"


def _header(report: Report) -> Html:
    study, facts = report.study, [("run", report.run_id), ("seal", report.verified.seal_sha256)]
    about = None
    if study:
        more = [f"{len(study.models) - MOST_MODELS} more"] * (len(study.models) > MOST_MODELS)
        models = ", ".join([*map(clipped, study.models[:MOST_MODELS]), *more])
        about = tag("p", f"{study.episodes:,} planned episode{'s' * (study.episodes != 1)} on {models}", class_="lead")
        facts.insert(1, ("plan", study.plan_sha256))
    return tag(
        "header",
        tag("p", "Studyseal report", class_="eyebrow"),
        tag("h1", _name(report)),
        about,
        banners(report),
        _facts([(name, clipped(value)) for name, value in facts if value]),
    )


def _facts(facts: Facts) -> Html:
    def value(text: str) -> str:
        lines = text.count("\n") + 1
        summary = f"{lines:,} lines" if lines > 1 else f"{len(text):,} characters"
        return tag("details", tag("summary", summary), text) if len(text) > LONG_FACT else text

    return tag("dl", *(joined([tag("dt", name), tag("dd", value(text))]) for name, text in facts), class_="facts")


def _environments(environments: Sequence[Environment], left_out: list[str]) -> Html:
    room = Room(ENVIRONMENT_ROOM)
    parts = (
        joined(
            [tag("h3", clipped(each.model), tag("span", f"boots: {each.boots}", class_="badge")), _facts(each.facts)]
        )
        for each in environments
    )
    fitting = list(filter(room.fits, parts))
    if len(fitting) < len(environments):
        left_out.append(f"{len(environments) - len(fitting):,} environments. The `boots` view has them all.")
    about = "From the boot receipts: what the harness asked for, what the server reported, and the machine."
    return joined([tag("p", about, class_="quiet"), *fitting]) if fitting else Html()


def _left_out(left_out: Sequence[str]) -> Html:
    """Between backquotes is a command."""
    items = (
        tag("li", *(tag("code", part) if place % 2 else part for place, part in enumerate(line.split("`"))))
        for line in left_out
    )
    always = (
        "Long texts are cut where they say so. Of the receipts, the page shows only each episode's last attempt, as"
        " parsed. The bytes that crossed the wire are in the run folder."
    )
    return joined(
        [tag("ul", *items) if left_out else tag("p", "No episode and no row was left out."), tag("p", always)]
    )


def _document(name: str, body: Sequence[Html]) -> str:
    style, script = _asset("page.css"), '"use strict";\n' + "".join(map(_asset, SCRIPTS))
    policy = (
        f"default-src 'none'; style-src {_source(style)}; script-src {_source(script)}; base-uri 'none'; "
        "form-action 'none'; require-trusted-types-for 'script'"
    )
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{name} · Studyseal report"),
        tag("style", Html(style)),
    )
    return "<!doctype html>\n" + tag(
        "html", head, tag("body", joined(body, "\n"), tag("script", Html(script))), lang="en"
    )


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text("utf-8")


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
