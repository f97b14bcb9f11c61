"""Verifies a run, scans it for credentials, and writes it to a folder or a data set. Nothing is overwritten."""

import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from huggingface_hub import CommitOperationAdd

from studyseal.analysis.report.page import render
from studyseal.harness import lookup
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence.folder import ATTACHMENTS, CARD, PLAN, SEAL, SIGNATURE, RunFolder
from studyseal.harness.report import REPORT
from studyseal.harness.report.gather import gather
from studyseal.harness.share import hub
from studyseal.harness.share.card import RUNS, card
from studyseal.harness.share.credentials import find_credentials, own_secrets
from studyseal.harness.share.gate import inside_a_run
from studyseal.harness.share.hub import Address
from studyseal.harness.verify import attachment
from studyseal.harness.verify.episode import export_episode
from studyseal.harness.verify.report import Held, Verification
from studyseal.harness.verify.run import verify


@dataclass(frozen=True)
class Choices:
    """`allowed` holds the marks of strings that only look like credentials."""

    held: Held
    allowed: tuple[str, ...] = ()
    licence: str | None = None
    source: str | None = None
    public: bool = False
    pull_request: bool = False


@dataclass(frozen=True)
class Published:
    """`at` is what `verify` takes."""

    at: str
    url: str | None = None
    private: bool | None = None


def to_folder(folder: RunFolder, target: Path, choices: Choices) -> Published:
    if target.is_file() or (target.is_dir() and any(target.iterdir())):
        raise InputError(f"{target} is not empty, and is left as it is. Choose a new folder for --to.")
    names, page, outdated = _checked(folder, choices)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=target.resolve().parent) as scratch:
        draft = Path(scratch, "draft")
        for name in names:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / name, draft / name)
        (draft / CARD).write_bytes(_card(folder, None, choices, outdated))
        (draft / REPORT).write_bytes(page)
        # Git would otherwise change line endings on Windows, and with them the digests.
        (draft / ".gitattributes").write_text("* -text\n")
        draft.rename(target.resolve())
    return Published(str(target))


def to_hub(folder: RunFolder, address: Address, choices: Choices) -> Published:
    """Into runs/RUN_ID where the data set already has files, and no folder is named."""
    if address.revision:
        raise InputError(
            f"{address}: publishing goes to the main branch, or with --pr to a pull request. Remove the @."
        )
    (names, page, outdated), repository = _checked(folder, choices), address.repository
    with hub.explained(address) as api:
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
        text = _card(folder, address, choices, outdated)
        files: Mapping[str, Path | bytes] = {**{name: folder / name for name in names}, CARD: text, REPORT: page}
        commit = api.create_commit(
            repository,
            [CommitOperationAdd(prefix + name, source) for name, source in files.items()],
            commit_message=f"Add run {lookup.run_id(folder)}",
            repo_type="dataset",
            create_pr=choices.pull_request,
            parent_commit=info.sha,
        )
    return Published(str(replace(address, revision=commit.oid)), commit.pr_url or commit.commit_url, info.private)


def one_episode(folder: RunFolder, name: str, target: Path | None, choices: Choices) -> Published:
    _refuse_unverified(folder, choices)
    found = lookup.find_episode(folder, name)
    file_name = f"episode-{found.attempt.episode.episode_id}.json"
    target = Path(file_name) if target is None else target / file_name if target.is_dir() else target
    if target.exists():
        raise InputError(f"{target} exists, and is left as it is. Choose another --to.")
    exported = _scanned(file_name, export_episode(folder, found.record["execution"]["receipt_sha256"]), choices)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(exported)
    return Published(str(target))


def _card(folder: RunFolder, address: Address | None, choices: Choices, outdated: str | None) -> bytes:
    return _scanned(CARD, card(folder, address, choices.licence, choices.source, outdated).encode(), choices)


def _scanned(name: str, data: bytes, choices: Choices) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, name).write_bytes(data)
        _refuse_credentials(Path(scratch), [name], choices)
    return data


def _checked(folder: RunFolder, choices: Choices) -> tuple[list[str], bytes, str | None]:
    """The names of the files to publish, a new report, and what `verify` says if the run's numbers are outdated.

    The run's own report is not sealed and may say anything. Logs hold paths of this machine, and stay behind.
    """
    verification = _refuse_unverified(folder, choices)
    names = [*folder.sealable(), SEAL, SIGNATURE]
    for name in folder.attachments():
        if problem := attachment.verify_attachment(folder / ATTACHMENTS / name, choices.held).problem:
            raise EvidenceError(f"The attachment {name} does not verify, so nothing is published. {problem}")
        names += [f"{ATTACHMENTS}/{name}/{file}" for file in attachment.files(folder / ATTACHMENTS / name)]
    names = [name for name in names if (folder / name).exists()]
    _refuse_credentials(folder.root, names, choices)
    return names, _scanned(REPORT, render(gather(folder, verification)).html, choices), verification.outdated


def _refuse_unverified(folder: RunFolder, choices: Choices) -> Verification:
    verification = verify(folder, choices.held)
    if problem := verification.problem:
        raise EvidenceError(f"{folder.root} does not verify, so nothing is published. {problem}")
    return verification


def _refuse_credentials(root: Path, names: list[str], choices: Choices) -> None:
    if found := find_credentials(root, names, own_secrets(), choices.allowed):
        advice = (
            "Revoke a real one, and run the study again without it. For one that only looks real, add --allow MARK."
        )
        raise EvidenceError("\n".join(["Nothing is published.", *found[:20], advice]))
