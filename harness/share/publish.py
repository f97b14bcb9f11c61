"""Verifies runs, scans them for credentials, and writes them to a folder or a data set. Nothing is overwritten.

Each run goes with a new report, a card and its citation. Several go to runs/RUN_ID, under a card and a citation of
them all. Nothing is written until every run, and all that is said of them, has passed.
"""

import io
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from huggingface_hub import CommitOperationAdd, DatasetCard, get_token

from studyseal.adapters.hub import LOG_IN
from studyseal.harness.errors import InputError
from studyseal.harness.evidence import lookup
from studyseal.harness.evidence.folder import CARD, PLAN, RunFolder, refuse_among_evidence
from studyseal.harness.evidence.shards import Shard
from studyseal.harness.plugins.registry import described
from studyseal.harness.report import REPORT
from studyseal.harness.report.gather import gather
from studyseal.harness.report.page import render
from studyseal.harness.share.card import card, front_matter
from studyseal.harness.share.citation import Citation
from studyseal.harness.share.credentials import Scan, own_secrets
from studyseal.harness.share.croissant import croissant
from studyseal.harness.share.gate import BIBTEX, CFF, CROISSANT, RUNS, inside_a_run
from studyseal.harness.share.verified import VerifiedRun
from studyseal.harness.study import hub
from studyseal.harness.study.hub import Address
from studyseal.harness.verify import attachment
from studyseal.harness.verify.checks import VerifyOptions
from studyseal.harness.verify.paths import export_episode

REFUSAL = "nothing is published"
# Files by their paths in a data set: a run's own, or the bytes of a new one.
Files = dict[str, Path | bytes]


@dataclass(frozen=True)
class Choices:
    """The options of `publish`. `allowed` holds the marks of strings that only look like credentials."""

    options: VerifyOptions
    allowed: tuple[str, ...] = ()
    licence: str | None = None
    source: str | None = None
    public: bool = False
    pull_request: bool = False
    authors: tuple[str, ...] = ()


@dataclass(frozen=True)
class Commit:
    """What went to the Hub: the addresses of the whole and of each run, and the page of the commit or pull request."""

    at: str
    url: str
    private: bool | None
    runs: list[str]


class _Contents:
    """Runs that have passed every check, with the files that are published of each."""

    def __init__(self, folders: Sequence[RunFolder], choices: Choices) -> None:
        self._choices, self._today = choices, datetime.now(UTC).date()
        self.runs = [VerifiedRun.of(each, choices.options, REFUSAL, each.attachments()) for each in folders]
        first = {run.run_id: run for run in reversed(self.runs)}
        if again := next((run for run in self.runs if first[run.run_id] is not run), None):
            both = f"{first[again.run_id].folder.root} and {again.folder.root}"
            raise InputError(f"{both} are both the run {again.run_id}, so {REFUSAL}. Name it once.")
        self._evidence = [self._evidence_of(run) for run in self.runs]

    def places(self, *, apart: bool = False) -> list[str]:
        """The folder of each run within the whole. A run by itself has none, unless it is set `apart`."""
        return [f"{RUNS}/{run.run_id}" for run in self.runs] if apart or len(self.runs) > 1 else [""]

    def files(self, address: Address | None = None, endpoint: str = "", *, apart: bool = False) -> Files:
        """All that is published. Runs that are set `apart` join a data set that has a card, and get none in common."""
        files = self._descriptions(self.runs, address, endpoint) if len(self.runs) > 1 and not apart else {}
        for run, place, evidence in zip(self.runs, self.places(apart=apart), self._evidence, strict=True):
            own = evidence | self._descriptions([run], address and _below(address, place), endpoint)
            files |= {_joined(place, name): source for name, source in own.items()}
        return files

    def citation(self, runs: Sequence[VerifiedRun], url: str | None = None) -> Citation:
        # The Hub knows licences only in lower case.
        licence = self._choices.licence and self._choices.licence.strip().lower()
        return Citation(runs, self._choices.authors, licence, url, self._today)

    def _evidence_of(self, run: VerifiedRun) -> Files:
        """The run's own report is not sealed and may say anything. Logs hold paths of this machine, and stay behind."""
        folder = run.folder
        names = attachment.files_with_attachments(folder)
        files: Files = {name: folder / name for name in names if (folder / name).exists()}
        where = f"{folder.root}/" if len(self.runs) > 1 else ""
        _refuse_credentials(files, self._choices, where)
        page: Files = {REPORT: render(gather(folder, run.verification)).html}
        return files | _refuse_credentials(page, self._choices, where)

    def _descriptions(self, runs: Sequence[VerifiedRun], address: Address | None, endpoint: str) -> Files:
        folder = f"/tree/main/{quote(address.path)}" if address and address.path else ""
        citation = self.citation(runs, f"{endpoint}/datasets/{address.repository}{folder}" if address else None)
        texts = {
            CARD: card(citation, address, self._choices.source),
            CFF: citation.cff(),
            BIBTEX: citation.bibtex(),
            CROISSANT: croissant(citation),
        }
        return _refuse_credentials({name: text.encode() for name, text in texts.items()}, self._choices)


def to_folder(folders: Sequence[RunFolder], target: Path, choices: Choices) -> list[Path]:
    """Writes the runs to a new folder, which appears only once it is whole. Returns the folder of each."""
    if target.is_file() or (target.is_dir() and any(target.iterdir())):
        raise InputError(f"{target} is not empty, and is left as it is. Choose a new folder for --to.")
    refuse_among_evidence(target)
    contents = _Contents(folders, choices)
    # Git would otherwise change line endings on Windows, and with them the digests.
    files = contents.files() | {".gitattributes": b"* -text\n"}
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=target.resolve().parent) as scratch:
        for name, source in files.items():
            (path := Path(scratch, "draft", name)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, path) if isinstance(source, Path) else path.write_bytes(source)
        Path(scratch, "draft").rename(target.resolve())
    return [target / place for place in contents.places()]


def to_hub(folders: Sequence[RunFolder], address: Address, choices: Choices) -> Commit:
    """Adds the runs to a data set in one commit. If that has files and no folder is named, each goes in runs/RUN_ID."""
    if address.revision:
        raise InputError(
            f"{address}: publishing goes to the main branch, or with --pr to a pull request. Remove the @."
        )
    if not get_token():
        raise InputError(f"{address}: publishing needs a token that may write to the Hub. First {LOG_IN}.")
    contents, repository = _Contents(folders, choices), address.repository
    with hub.explained(address) as api:
        files = contents.files(address, api.endpoint)
        _check_front_matter(front_matter(contents.citation(contents.runs)))
        if not choices.pull_request and not api.repo_exists(repository, repo_type="dataset"):
            api.create_repo(repository, repo_type="dataset", private=not choices.public)
        info = api.dataset_info(repository)
        if not info.private and not choices.public:
            raise InputError(f"{address} is public, as are its pull requests. Add --public to publish there.")
        taken = set(api.list_repo_files(repository, repo_type="dataset", revision=info.sha)) - {".gitattributes"}
        if apart := bool(taken and not address.path):
            files = contents.files(address, api.endpoint, apart=True)
        places = [_below(address, place) for place in contents.places(apart=apart)]
        for place in places if apart else [address]:
            _refuse_taken(place, taken)
        commit = api.create_commit(
            repository,
            [CommitOperationAdd(_joined(address.path, name), source) for name, source in files.items()],
            commit_message=f"Add {', '.join(f'run {run.run_id}' for run in contents.runs)}",
            repo_type="dataset",
            create_pr=choices.pull_request,
            parent_commit=info.sha,
        )
    whole, *runs = (str(replace(each, revision=commit.oid)) for each in (address, *places))
    return Commit(runs[0] if len(runs) == 1 else whole, commit.pr_url or commit.commit_url, info.private, runs)


def one_episode(folder: RunFolder, name: str, target: Path | None, choices: Choices) -> Path:
    """Writes one episode with its evidence as a single file, and returns the file's path."""
    VerifiedRun.of(folder, choices.options, REFUSAL)
    found = lookup.find_episode(folder, name, described)
    file_name = f"episode-{found.attempt.episode.episode_id}.json"
    target = Path(file_name) if target is None else target / file_name if target.is_dir() else target
    if target.exists():
        raise InputError(f"{target} exists, and is left as it is. Choose another --to.")
    refuse_among_evidence(target)
    exported = export_episode(folder, found.record["execution"]["receipt_sha256"])
    _refuse_credentials({file_name: exported}, choices)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(exported)
    return target


def _refuse_credentials(files: Files, choices: Choices, where: str = "") -> Files:
    """Hands back the files, unless one holds a credential. `where` comes before a file's name in the error."""
    scan = Scan(own_secrets(), choices.allowed)
    for name, source in files.items():
        scan.read_lines(where + name, Shard(source) if isinstance(source, Path) else io.BytesIO(source))
    scan.refuse("Nothing is published.")
    return files


def _refuse_taken(address: Address, taken: set[str]) -> None:
    prefix = f"{address.path}/".lstrip("/")
    runs = [str(PurePosixPath(name).parent) for name in taken if PurePosixPath(name).name == PLAN]
    if any(f"{name}/".startswith(prefix) for name in taken) or inside_a_run(address.path, runs):
        raise InputError(f"{address} already has files, and is left as it is. Name another folder after the data set.")


def _joined(folder: str, name: str) -> str:
    return f"{folder}/{name}".strip("/")


def _below(address: Address, folder: str) -> Address:
    return replace(address, path=_joined(address.path, folder))


def _check_front_matter(text: str) -> None:
    """Asks the Hub whether it would take it, before a data set is created that would stay empty."""
    try:
        DatasetCard(text).validate()
    except ValueError as error:
        raise InputError(f"The Hub refuses the card, so nothing is published. Check --license.\n{error}") from error
