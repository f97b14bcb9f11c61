"""A data set's card: the README that shows the tables of one run or of several, and how a stranger checks them."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import metadata
from urllib.parse import urlsplit

import duckdb
import jinja2
import yaml

from studyseal.adapters.wire import Json
from studyseal.analysis.compute import Table
from studyseal.harness import release
from studyseal.harness.evidence.folder import RECORDS, SIGNATURE
from studyseal.harness.plugins.terminal import inert
from studyseal.harness.report.combined import Source, combine, control_notes
from studyseal.harness.report.side_by_side import side_by_side_lines
from studyseal.harness.report.text import audit_lines, table_lines
from studyseal.harness.share.citation import Citation
from studyseal.harness.share.gate import RUNS
from studyseal.harness.share.verified import VerifiedRun
from studyseal.harness.study.hub import Address

# The types of a record's fields. Findings differ by kind, and the Hub's viewer would guess from the first records.
FEATURES: Json = {
    **dict.fromkeys(("submission_id", "task_id", "claim", "status"), "string"),
    "execution": {
        "actual_inference": "bool",
        **dict.fromkeys(("provider", "receipt_sha256", "source_revision", "model", "model_revision"), "string"),
    },
    "verifier": {"kind": "string", "version": "string", "result": "bool", "expression": "string", "findings": "json"},
    "provenance": dict.fromkeys(("source_url", "source_type", "dataset_revision"), "string"),
    "integrity": {"bundle_sha256": "string"},
    "truth_boundary": "string",
}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."),
    trim_blocks=True,
    keep_trailing_newline=True,
    undefined=jinja2.StrictUndefined,
)


def card(citation: Citation, address: Address | None, source: str | None) -> str:
    """The README for the cited runs. `source` is where readers get Studyseal, if the publisher has said."""
    runs, source = citation.runs, source or _installed_from()
    template, own = ("card.md.j2", _of_one(runs[0])) if len(runs) == 1 else ("card_of_runs.md.j2", _of_several(runs))
    pinned = (pair for run in runs for pair in run.header.own_verifiers.items())
    body = _TEMPLATES.get_template(template).render(
        title=re.sub(r"[^\w ,-]|_", lambda match: f"&#{ord(match[0])};", citation.studies),
        runs=runs,
        block=_block,
        download=address and _download_command(address),
        source=source and shlex.quote(f"studyseal @ {source}"),
        version=release.VERSION,
        revision=release.revision(),
        own_verifiers=list(dict.fromkeys(f"{digest}  {_one_line(name)}" for name, digest in pinned)),
        corrected=[_one_line(f"studyseal verify {shlex.quote(path)}") for path in _corrected_paths(runs)],
        signed=any((run.folder / SIGNATURE).exists() for run in runs),
        bibtex=citation.bibtex().splitlines(),
        **own,
    )
    return f"{front_matter(citation)}\n{body}"


def front_matter(citation: Citation) -> str:
    """What the Hub reads of a card."""
    # Runs that are added to the data set later show in the same split. A path without a wildcard must exist.
    records = {"split": "train", "path": [*[RECORDS] * (len(citation.runs) == 1), f"{RUNS}/*/{RECORDS}"]}
    front = {
        "pretty_name": citation.studies,
        **({"license": citation.licence} if citation.licence else {}),
        "tags": ["studyseal", "evaluation"],
        # The tables are no further configs, since the viewer reads them all in the first one's file format.
        "configs": [{"config_name": "default", "data_files": [records], "features": _features(FEATURES)}],
    }
    return f"---\n{yaml.safe_dump(front, sort_keys=False)}---\n"


def _of_one(run: VerifiedRun) -> Json:
    verification = run.verification
    notes = dict.fromkeys([*run.notes(), *(note for table in verification.tables for note in control_notes(table))])
    return {
        "run": run,
        "subjects": _one_line(run.subjects),
        "notes": list(map(_one_line, notes)),
        "corrections": [
            [_one_line(f"{place}, seal {each.seal_sha256}"), "", *_table_lines(each.tables)]
            for place, each in run.corrected.items()
        ],
        "outdated": verification.outdated and _one_line(verification.outdated),
        "tables": _table_lines(verification.tables),
        "audits": [inert(line) for each in verification.audits for one in each.models for line in audit_lines(one)],
        "duckdb": duckdb.__version__,
    }


def _of_several(runs: Sequence[VerifiedRun]) -> Json:
    """Each run goes by the name of its folder in the data set, and never by one of this machine's."""
    sources, listed = [], []
    for run in runs:
        for place, each in {"": run.verification, **run.corrected}.items():
            sources.append(Source(run.folder / place, each.tables, f"{RUNS}/{run.run_id}/{place}".rstrip("/")))
        listed += [
            f"{RUNS}/{run.run_id}",
            _one_line(f"{run.header.name}: {run.header.episodes:,} episodes of {run.subjects}", "  "),
            f"  plan  {run.verification.plan_sha256}",
            f"  seal  {run.seal_sha256}",
            *(_one_line(f"seal  {each.seal_sha256} of {place}", "  ") for place, each in run.corrected.items()),
            *(_one_line(note, "  ") for note in run.cautions()),
            "",
        ]
    combined = combine(sources)
    cautions = dict.fromkeys(_one_line(text) for table in combined.tables for text in combined.cautions_for(table))
    return {
        "listed": listed[:-1],
        "cautions": cautions,
        "tables": _table_lines(combined.tables, side_by_side_lines),
        "again": _one_line(shlex.join(["studyseal", "tables", *(source.name for source in sources)])),
    }


def _corrected_paths(runs: Sequence[VerifiedRun]) -> Iterator[str]:
    """Where each attachment with corrected answers is, from the card's folder."""
    for run in runs:
        yield from (f"{RUNS}/{run.run_id}/{place}" if len(runs) > 1 else place for place in run.corrected)


def _block(lines: Iterable[str]) -> str:
    """The lines as an indented block, in which Markdown takes nothing for markup."""
    return "\n".join(f"    {line}".rstrip() for line in lines)


def _table_lines(tables: Iterable[Table], lines_of: Callable[[Table], list[str]] = table_lines) -> list[str]:
    return inert("\n".join(line for table in tables for line in lines_of(table))).rstrip().split("\n")


def _one_line(text: str, indent: str = "") -> str:
    """A stranger's text as one line, which stays inside an indented block."""
    return indent + " ".join(inert(text).split())


def _features(types: Json) -> list[Json]:
    return [{"name": n, **({"dtype": t} if isinstance(t, str) else {"struct": _features(t)})} for n, t in types.items()]


def _download_command(address: Address) -> str:
    where = shlex.quote(f"run/{address.path}".rstrip("/"))
    return f"hf download {address.repository} --repo-type dataset --revision COMMIT --local-dir run && cd {where}"


def _installed_from() -> str | None:
    """The git address and commit that pip recorded, if that is a public kind of address."""
    origin = json.loads(metadata.distribution("studyseal").read_text("direct_url.json") or "{}")
    address, commit = urlsplit(origin.get("url", "")), origin.get("vcs_info", {}).get("commit_id")
    is_public = address.scheme == "https" and "@" not in address.netloc
    return f"git+{address.geturl()}@{commit}" if commit and is_public else None
