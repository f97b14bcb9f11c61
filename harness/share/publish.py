"""Verifies a run, scans it for credentials, and writes it to a folder or a data set. Nothing is overwritten.

The run goes with a new report and a card, which shows its tables and says how a stranger checks them.
"""

import json
import re
import shlex
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import metadata, resources
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

import duckdb
import jinja2
import yaml
from huggingface_hub import CommitOperationAdd, DatasetCard, get_token

from studyseal.adapters.hub import LOG_IN
from studyseal.adapters.wire import Json
from studyseal.harness import release
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence import lookup
from studyseal.harness.evidence.folder import ATTACHMENTS, CARD, PLAN, RECORDS, SIGNATURE, RunFolder
from studyseal.harness.evidence.plan import read_header
from studyseal.harness.plugins.registry import described
from studyseal.harness.plugins.terminal import inert
from studyseal.harness.report import REPORT
from studyseal.harness.report.gather import gather
from studyseal.harness.report.page import render
from studyseal.harness.report.text import audit_lines, table_lines
from studyseal.harness.share.credentials import find_credentials, own_secrets
from studyseal.harness.share.gate import inside_a_run
from studyseal.harness.study import hub
from studyseal.harness.study.hub import Address
from studyseal.harness.verify import attachment
from studyseal.harness.verify.checks import Verification, VerifyOptions
from studyseal.harness.verify.paths import export_episode
from studyseal.harness.verify.run import verify_run

RUNS = "runs"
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


@dataclass(frozen=True)
class Choices:
    """The options of `publish`. `allowed` holds the marks of strings that only look like credentials."""

    options: VerifyOptions
    allowed: tuple[str, ...] = ()
    licence: str | None = None
    source: str | None = None
    public: bool = False
    pull_request: bool = False


def to_folder(folder: RunFolder, target: Path, choices: Choices) -> None:
    """Writes the run to a new folder, which appears only once it is whole."""
    if target.is_file() or (target.is_dir() and any(target.iterdir())):
        raise InputError(f"{target} is not empty, and is left as it is. Choose a new folder for --to.")
    names, page, verification = _checked_contents(folder, choices)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=target.resolve().parent) as scratch:
        draft = Path(scratch, "draft")
        for name in names:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / name, draft / name)
        (draft / CARD).write_bytes(_card(folder, None, choices, verification))
        (draft / REPORT).write_bytes(page)
        # Git would otherwise change line endings on Windows, and with them the digests.
        (draft / ".gitattributes").write_text("* -text\n")
        draft.rename(target.resolve())


def to_hub(folder: RunFolder, address: Address, choices: Choices) -> tuple[str, str, bool | None]:
    """Adds the run to a data set in one commit. If that has files and no folder is named, it goes in runs/RUN_ID.

    Returns its hf:// address, the page of the commit or pull request, and whether the data set is private.
    """
    if address.revision:
        raise InputError(
            f"{address}: publishing goes to the main branch, or with --pr to a pull request. Remove the @."
        )
    if not get_token():
        raise InputError(f"{address}: publishing needs a token that may write to the Hub. First {LOG_IN}.")
    (names, page, verification), repository = _checked_contents(folder, choices), address.repository
    with hub.explained(address) as api:
        _check_front_matter(_front_matter(read_header(folder).name, choices))
        if not choices.pull_request and not api.repo_exists(repository, repo_type="dataset"):
            api.create_repo(repository, repo_type="dataset", private=not choices.public)
        info = api.dataset_info(repository)
        if not info.private and not choices.public:
            raise InputError(f"{address} is public, as are its pull requests. Add --public to publish there.")
        taken = set(api.list_repo_files(repository, repo_type="dataset", revision=info.sha)) - {".gitattributes"}
        if taken and not address.path:
            address = replace(address, path=f"{RUNS}/{lookup.run_id(folder)}")
        prefix = f"{address.path}/".lstrip("/")
        runs = [str(PurePosixPath(name).parent) for name in taken if PurePosixPath(name).name == PLAN]
        if any(f"{name}/".startswith(prefix) for name in taken) or inside_a_run(address.path, runs):
            raise InputError(
                f"{address} already has files, and is left as it is. Name another folder after the data set."
            )
        text = _card(folder, address, choices, verification)
        files: Mapping[str, Path | bytes] = {**{name: folder / name for name in names}, CARD: text, REPORT: page}
        commit = api.create_commit(
            repository,
            [CommitOperationAdd(prefix + name, source) for name, source in files.items()],
            commit_message=f"Add run {lookup.run_id(folder)}",
            repo_type="dataset",
            create_pr=choices.pull_request,
            parent_commit=info.sha,
        )
    return str(replace(address, revision=commit.oid)), commit.pr_url or commit.commit_url, info.private


def one_episode(folder: RunFolder, name: str, target: Path | None, choices: Choices) -> Path:
    """Writes one episode with its evidence as a single file, and returns the file's path."""
    _verified(folder, choices)
    found = lookup.find_episode(folder, name, described)
    file_name = f"episode-{found.attempt.episode.episode_id}.json"
    target = Path(file_name) if target is None else target / file_name if target.is_dir() else target
    if target.exists():
        raise InputError(f"{target} exists, and is left as it is. Choose another --to.")
    exported = _scanned(file_name, export_episode(folder, found.record["execution"]["receipt_sha256"]), choices)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(exported)
    return target


def _checked_contents(folder: RunFolder, choices: Choices) -> tuple[list[str], bytes, Verification]:
    """The names of the files to publish, a new report, and the run's verification. Raises if any check fails.

    The run's own report is not sealed and may say anything. Logs hold paths of this machine, and stay behind.
    """
    verification = _verified(folder, choices)
    for name in folder.attachments():
        if problem := attachment.verify_attachment(folder / ATTACHMENTS / name, choices.options, verification).problem:
            raise EvidenceError(f"The attachment {name} does not verify, so nothing is published. {problem}")
    names = [name for name in attachment.files_with_attachments(folder) if (folder / name).exists()]
    _refuse_credentials(folder.root, names, choices)
    return names, _scanned(REPORT, render(gather(folder, verification)).html, choices), verification


def _verified(folder: RunFolder, choices: Choices) -> Verification:
    verification = verify_run(folder, choices.options)
    if problem := verification.problem:
        raise EvidenceError(f"{folder.root} does not verify, so nothing is published. {problem}")
    return verification


def _scanned(name: str, data: bytes, choices: Choices) -> bytes:
    """Returns the data of a new file, unless it holds a credential."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, name).write_bytes(data)
        _refuse_credentials(Path(scratch), [name], choices)
    return data


def _refuse_credentials(root: Path, names: list[str], choices: Choices) -> None:
    if found := find_credentials(root, names, own_secrets(), choices.allowed):
        advice = (
            "Revoke a real one, and run the study again without it. For one that only looks real, add --allow MARK."
        )
        raise EvidenceError("\n".join(["Nothing is published.", *found[:20], advice]))


def _card(folder: RunFolder, address: Address | None, choices: Choices, verification: Verification) -> bytes:
    """The data set's README, with the front matter that the Hub reads."""
    header = read_header(folder)
    template = (resources.files(__package__) / "card.md.j2").read_text("utf-8")
    source, outdated = choices.source or _installed_from(), verification.outdated
    lines = [line for table in verification.tables for line in table_lines(table)]
    body = jinja2.Template(
        template, trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    ).render(
        title=re.sub(r"[^\w ,-]|_", lambda match: f"&#{ord(match[0])};", header.name),
        episodes=header.episodes,
        pilot=", a pilot" if header.limit else "",
        plan_sha256=verification.plan_sha256,
        seal_sha256=verification.seal_sha256,
        tables=inert("\n".join(lines)).rstrip().split("\n"),
        audits=[inert(line) for each in verification.audits for model in each.models for line in audit_lines(model)],
        outdated=outdated and " ".join(inert(outdated).split()),
        download=address and _download_command(address),
        source=source and shlex.quote(f"studyseal @ {source}"),
        version=release.VERSION,
        revision=release.revision(),
        own_verifiers={" ".join(inert(name).split()): digest for name, digest in header.own_verifiers.items()},
        signed=(folder / SIGNATURE).exists(),
        duckdb=duckdb.__version__,
    )
    return _scanned(CARD, f"{_front_matter(header.name, choices)}\n{body}".encode(), choices)


def _front_matter(name: str, choices: Choices) -> str:
    # Runs that are added to the data set later show in the same split.
    records = {"split": "train", "path": [RECORDS, f"{RUNS}/*/{RECORDS}"]}
    front = {
        "pretty_name": name,
        # The Hub knows licences only in lower case.
        **({"license": choices.licence.strip().lower()} if choices.licence else {}),
        "tags": ["studyseal", "evaluation"],
        # The tables are no further configs, since the viewer reads them all in the first one's file format.
        "configs": [{"config_name": "default", "data_files": [records], "features": _features(FEATURES)}],
    }
    return f"---\n{yaml.safe_dump(front, sort_keys=False)}---\n"


def _check_front_matter(text: str) -> None:
    """Asks the Hub whether it would take it, before a data set is created that would stay empty."""
    try:
        DatasetCard(text).validate()
    except ValueError as error:
        raise InputError(f"The Hub refuses the card, so nothing is published. Check --license.\n{error}") from error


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
