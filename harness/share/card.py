"""A run's data set card: what the Hub's viewer shows, the tables, and how a stranger checks them."""

import json
import re
import shlex
from importlib import metadata, resources
from urllib.parse import urlsplit

import duckdb
import jinja2
import yaml

from studyseal.adapters.wire import Json
from studyseal.analysis.compute import compute_tables
from studyseal.harness import release
from studyseal.harness.cli.tables import table_lines
from studyseal.harness.cli.terminal import inert
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.evidence.folder import RECORDS, SEAL, SIGNATURE, RunFolder
from studyseal.harness.evidence.plan import read_plan
from studyseal.harness.share.hub import Address

RUNS = "runs"
# Stated, because findings differ from kind to kind and the viewer would guess their type from the first records.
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


def card(
    folder: RunFolder, address: Address | None, licence: str | None, source: str | None, outdated: str | None
) -> str:
    plan = read_plan(folder)
    header = plan.header
    # Runs that are added to the data set later show in the same split.
    records = {"split": "train", "path": [RECORDS, f"{RUNS}/*/{RECORDS}"]}
    front = {
        "pretty_name": header.name,
        **({"license": licence} if licence else {}),
        "tags": ["studyseal", "evaluation"],
        # The tables are no further configs, since the viewer reads them all in the first one's file format.
        "configs": [{"config_name": "default", "data_files": [records], "features": _features(FEATURES)}],
    }
    template = (resources.files(__package__) / "card.md.j2").read_text("utf-8")
    source = source or _installed_from()
    lines = [line for table in compute_tables(folder.root, partial=False) for line in table_lines(table)]
    body = jinja2.Template(
        template, trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    ).render(
        title=re.sub(r"[^\w ,-]|_", lambda match: f"&#{ord(match[0])};", header.name),
        episodes=header.episodes,
        pilot=", a pilot" if header.limit else "",
        plan_sha256=plan.sha256,
        seal_sha256=sha256((folder / SEAL).read_bytes()),
        tables=inert("\n".join(lines)).rstrip().split("\n"),
        outdated=outdated and " ".join(inert(outdated).split()),
        download=address and _download(address),
        source=source and shlex.quote(f"studyseal @ {source}"),
        version=release.VERSION,
        revision=release.revision(),
        own_verifiers={" ".join(inert(name).split()): digest for name, digest in header.own_verifiers.items()},
        signed=(folder / SIGNATURE).exists(),
        duckdb=duckdb.__version__,
    )
    return f"---\n{yaml.safe_dump(front, sort_keys=False)}---\n\n{body}"


def _features(types: Json) -> list[Json]:
    return [{"name": n, **({"dtype": t} if isinstance(t, str) else {"struct": _features(t)})} for n, t in types.items()]


def _download(address: Address) -> str:
    where = shlex.quote(f"run/{address.path}".rstrip("/"))
    return f"hf download {address.repository} --repo-type dataset --revision COMMIT --local-dir run && cd {where}"


def _installed_from() -> str | None:
    """The git address and commit that pip recorded, if that is a public kind of address."""
    origin = json.loads(metadata.distribution("studyseal").read_text("direct_url.json") or "{}")
    address, commit = urlsplit(origin.get("url", "")), origin.get("vcs_info", {}).get("commit_id")
    return (
        f"git+{address.geturl()}@{commit}"
        if commit and address.scheme == "https" and "@" not in address.netloc
        else None
    )
