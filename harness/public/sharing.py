"""`sign`, `publish` and `gate`: sharing a sealed run."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from studyseal.adapters.wire import Json
from studyseal.calls import Repeated, StrPath, api_call, as_path, as_text, check_number, listed, verify_options
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence.folder import SIGNATURE, RunFolder
from studyseal.harness.plugins.kind import is_one_line
from studyseal.harness.plugins.terminal import indented
from studyseal.harness.share import gate as gating
from studyseal.harness.study.files import HUB
from studyseal.harness.study.hub import Address
from studyseal.harness.verify import signature
from studyseal.harness.verify.paths import verify_path
from studyseal.results import Result, first_of

MOST_PROBLEMS = 10


@dataclass(frozen=True, repr=False)
class Signed(Result):
    """The `signature` file that `sign` wrote."""

    signature: Path

    def _lines(self) -> list[str]:
        return [f"Wrote {self.signature}. Give readers your public key by another route, for `verify --signers`."]


@dataclass(frozen=True, repr=False)
class Published(Result):
    """Where runs were published. `at` is the whole, and `runs` has what `verify` takes for each, as `at` does for one.

    On the Hub, `url` is the commit or pull request.
    """

    at: str
    url: str | None = None
    private: bool | None = None
    runs: Sequence[str] = ()

    def _lines(self) -> Iterator[str]:
        yield f"Published, {'private' if self.private else 'public'}: {self.url}" if self.url else "Published."
        if len(self.runs) > 1:
            yield "Check each run with:"
            yield from (f"  studyseal verify {shlex.quote(run)}" for run in self.runs)
        else:
            yield f"Check it with `studyseal verify {shlex.quote(self.at)}`."

    def _summary(self) -> str:
        return self.at


@dataclass(frozen=True, repr=False)
class Gated(Result):
    """What `gate` found. Each folder, commit or pull request that was `checked` has a `subject` and `problems`."""

    checked: Sequence[gating.Judgement]

    @property
    def ok(self) -> bool:
        return not any(each.problems for each in self.checked)

    def _lines(self) -> Iterator[str]:
        for each in self.checked:
            if each.problems:
                yield f"failed  {each.subject}"
                yield from map(indented, first_of(each.problems, MOST_PROBLEMS))
                continue
            yield f"passed  {each.subject}: {each.records} new record(s)"
            if each.bare:
                yield f"  {each.bare} have no receipts to check them against."
            if each.single:
                yield f"  {each.single} are single episodes, which no plan is shown to hold."
            if not each.has_base:
                yield "  There is no base, so changes to earlier records were not looked for."
        yield self._summary()

    def _json(self) -> Json:
        return {"outcome": self._summary(), "checked": [vars(each) for each in self.checked]}

    def _summary(self) -> str:
        return "FAIL" if not self.ok else "PASS" if self.checked else "PASS_NO_OPEN_PRS"


@api_call()
def sign(run: StrPath, *, key: StrPath, verifier: Repeated = None) -> Signed:
    """Verify a run or an attachment, and sign its seal.

    `key` is an SSH private key, or the public half of one in your SSH agent. `verifier` is that of `verify`.
    """
    root = RunFolder.existing(as_path(run), or_attachment=True).root
    if problem := verify_path(root, verify_options(verifier)).problem:
        raise EvidenceError(f"{root} does not verify, so it is not signed. {problem}")
    signature.sign(root, as_path(key))
    return Signed(root / SIGNATURE)


@api_call()
def publish(
    runs: Repeated,
    *,
    to: StrPath | None = None,
    episode: str | int | None = None,
    public: bool = False,
    pr: bool = False,
    license: str | None = None,
    source: str | None = None,
    author: Repeated = None,
    verifier: Repeated = None,
    allow: Repeated = None,
) -> Published:
    """Verify runs, scan them for credentials, and write them as a data set with a card. Nothing is overwritten.

    Args:
        runs: A run folder, or several, which the card puts side by side.
        to: A new folder, or "hf://datasets/OWNER/NAME".
        episode: Write only the episode with this id, as one file.
        public: Create a public data set, or add to one. Without this, only a private one is written to.
        pr: Open a pull request on the Hub.
        license: The card's licence, such as "cc-by-4.0".
        source: Where readers get Studyseal, as "git+URL@COMMIT".
        author: Each author for the citation, as "Family, Given" or as a group's name.
        verifier: As in `verify`.
        allow: The marks, as an earlier refusal printed them, of strings that only look like credentials.
    """
    from studyseal.harness.share import publish as publishing

    episode = None if episode is None else as_text(episode)
    folders, on_hub = [RunFolder.existing(as_path(run)) for run in listed(runs)], str(to).startswith(HUB)
    if not folders or (episode and len(folders) > 1):
        raise InputError("--episode takes one run." if episode else "Name a run to publish.")
    authors = tuple(dict.fromkeys(" ".join(name.split()) for name in listed(author)))
    if not all(name and is_one_line(name) for name in authors):
        raise InputError('--author takes a name in printable text, such as "Lovelace, Ada".')
    choices = publishing.Choices(verify_options(verifier), tuple(listed(allow)), license, source, public, pr, authors)
    if episode if on_hub else public or pr or "://" in str(to):
        raise InputError("--public and --pr need `--to hf://datasets/OWNER/NAME`, and --episode needs a local path.")
    if episode:
        return Published(str(publishing.one_episode(folders[0], episode, as_path(to) if to else None, choices)))
    if to is None:
        raise InputError("Say where, with `--to DIR` or `--to hf://datasets/OWNER/NAME`.")
    if on_hub:
        return Published(**vars(publishing.to_hub(folders, Address.parse(str(to)), choices)))
    return Published(str(as_path(to)), runs=list(map(str, publishing.to_folder(folders, as_path(to), choices))))


@api_call()
def gate(
    place: StrPath,
    *,
    revision: str | None = None,
    base: StrPath | None = None,
    pr: int | None = None,
    open_prs: bool = False,
    verifier: Repeated = None,
    signers: StrPath | None = None,
    allow: Repeated = None,
) -> Gated:
    """Check a data set of records and runs, or a change to it. Whatever cannot be checked fails.

    Args:
        place: A folder, a git repository or "hf://datasets/OWNER/NAME".
        revision: Check this git revision, and not the folder as it is.
        base: The folder or revision whose records may not change.
        pr: Check the Hub pull request with this number.
        open_prs: Check every open Hub pull request.
        verifier, signers: As in `verify`.
        allow: As in `publish`.
    """
    place, pr = as_text(place), check_number("--pr", pr, 1, whole=True)
    rules = gating.GateRules(verify_options(verifier, signers), tuple(listed(allow)))
    address, base = Address.parse(place) if place.startswith(HUB) else None, as_text(base) if base else None
    if address and (address.path or revision):
        raise InputError("A data set is gated whole. Write hf://datasets/OWNER/NAME, with @REVISION if you need one.")
    if address and not base and (named := re.fullmatch(r"refs/pr/([0-9]+)", address.revision or "")):
        address, pr = Address(address.repository), int(named[1])
    if pr or open_prs:
        if address is None or address.revision or base or (pr and open_prs):
            raise InputError("Give either --pr or --open-prs, with a plain hf://datasets/OWNER/NAME and no --base.")
        numbers = [pr] if pr else gating.open_pull_requests(address)
        return Gated([gating.gate_pull_request(address, number, rules) for number in numbers])
    if address:
        return Gated([gating.gate_hub(address, base, rules)])
    if revision:
        return Gated([gating.gate_git(as_path(place), as_text(revision), base, rules)])
    return Gated([gating.gate(place, as_path(place), as_path(base) if base else None, rules)])
