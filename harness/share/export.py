"""What the formats of `export` share: reading a verified run one episode at a time, and putting new files in place.

Only sealed files are read, so an export holds nothing that `publish` would withhold.
"""

import json
import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import jiter

from studyseal.adapters.installed import as_plugin_error
from studyseal.adapters.wire import Json
from studyseal.analysis.database import attachment_in
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import RunFolder, refuse_among_evidence
from studyseal.harness.evidence.lookup import read_records
from studyseal.harness.evidence.plan import Episode, Plan, PlannedModel, read_plan
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.plugins.export import AgentName, Dialogue
from studyseal.harness.plugins.registry import kinds_of
from studyseal.harness.report.attached import run_holding
from studyseal.harness.share.credentials import Scan, own_secrets
from studyseal.harness.share.verified import VerifiedRun
from studyseal.harness.verifiers.agent.protocol import json_object
from studyseal.harness.verifiers.records import evidence_of
from studyseal.harness.verifiers.versions import NEWEST, VERSIONS
from studyseal.harness.verify.attachment import readable_attachment
from studyseal.harness.verify.checks import VerifyOptions
from studyseal.harness.verify.mending import mending_of, read_corrected

REFUSAL = "nothing is exported"
LONGEST_SLUG = 60
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)


@dataclass(frozen=True)
class ExportedEpisode:
    """An episode with its record, and all that was said in the attempt which that cites.

    `position` is its place in the plan. `facets` are the parts of its design that tables group by, such as `variant`.
    """

    position: int
    attempt: Attempt
    record: Json
    model: PlannedModel
    dialogue: Dialogue
    target: str
    agent: AgentName | None
    facets: Json

    @property
    def episode(self) -> Episode:
        return self.attempt.episode

    @property
    def findings(self) -> Json:
        findings: Json = self.record["verifier"]["findings"]
        return findings

    @property
    def verdict(self) -> str:
        """Its status and its claim, in words."""
        reason = f" ({reason})" if (reason := self.findings.get("reason")) else ""
        return f"{self.record['status']}{reason}. The claim: {self.record['claim']}"

    @property
    def facts(self) -> Json:
        """What it is and how it was judged, with the hashes by which to find its record and its receipt."""
        return {
            **self.facets,
            **{key: getattr(self.episode, key) for key in ("episode_id", "task_id", "kind", "block", "condition")},
            **{key: self.record[key] for key in ("status", "submission_id")},
            "reason": self.findings.get("reason"),
            "actual_inference": self.record["execution"]["actual_inference"],
            "bundle_sha256": self.record["integrity"]["bundle_sha256"],
            "receipt_sha256": self.record["execution"]["receipt_sha256"],
        }


@dataclass(frozen=True)
class NewFile:
    """A file that is written as its `draft`, and goes to its `path` once all of an export's are whole."""

    draft: Path
    path: Path


class Export:
    """A run that is being exported. Whatever is `encoded` is scanned, and `placed` keeps it only if it is clean.

    If `folder` is an attachment of the run, its records, tables and expected answers take the place of the run's.
    `verification` is that of the one whose verdicts are exported.
    """

    def __init__(self, folder: RunFolder, options: VerifyOptions, allowed: Collection[str]) -> None:
        self.attachment = attachment_in(folder.root)
        self._folder = readable_attachment(folder.root) if self.attachment else folder
        self.run = VerifiedRun.of(run_holding(folder), options, REFUSAL, filter(None, [self.attachment]))
        self.verification = self.run.attachments[self.attachment] if self.attachment else self.run.verification
        self.cautions, self.kinds = list(self.run.cautions(self.attachment)), kinds_of(self.run.header)
        self._scan = Scan(own_secrets(), allowed)

    @cached_property
    def plan(self) -> Plan:
        plan = read_plan(self.run.folder)
        is_mended = self.attachment and mending_of(self._folder.root)
        return replace(plan, episodes=read_corrected(self._folder.root, plan.episodes)) if is_mended else plan

    @cached_property
    def facts(self) -> Json:
        """What names the run, and lets a reader find and check it."""
        return present(
            study=self.run.header.name,
            run_id=self.run.run_id,
            seal_sha256=self.run.seal_sha256,
            plan_sha256=self.verification.plan_sha256,
            attachment=self.attachment,
            attachment_seal_sha256=self.verification.seal_sha256 if self.attachment else None,
        )

    def episodes(self, *, agents_only: bool = False) -> Iterator[ExportedEpisode]:
        """In the order of the receipts. Replies are read as the run's own verifier read them."""
        rescored, planned = read_records(self._folder) if self.attachment else {}, self.plan.episodes
        for line, evidence in evidence_of(self.run.folder):
            attempt, own = evidence.attempt, json.loads(line)
            position = planned.ids.find(attempt.episode.episode_id) or 0
            episode = planned[position] if self.attachment else attempt.episode
            kind, record = self.kinds[episode.kind], rescored.get(episode.episode_id, own)
            if (agent := kind.exporter.agent(episode)) or not agents_only:
                # A researcher's own verifier gives a status, and none of the findings that the kind reads.
                findings = own["verifier"]["findings"] | record["verifier"]["findings"]
                rules = VERSIONS.get(self.run.header.verifiers[episode.kind], NEWEST)
                facets = {name: episode.design.get(key) for name, key in kind.reporter.design_facets.items()}
                with as_plugin_error(f"The exporter of the kind `{episode.kind}` failed on {episode.episode_id}"):
                    dialogue, target = kind.exporter.dialogue(attempt, findings, rules), kind.exporter.target(episode)
                model = self.plan.model(episode.model)
                yield ExportedEpisode(position, attempt, record, model, dialogue, target, agent, present(**facets))

    def encoded(self, place: str, value: object) -> bytes:
        """The value as JSON. `place` is what to call it if it holds a credential."""
        return self._scan.read(place, as_json(value))

    @contextmanager
    def placed(self, out: Path, suffix: str, names: list[str], what: str) -> Iterator[dict[str, NewFile]]:
        """A new file for each name, in the folder `out`. If that has the format's `suffix`, it is the only file itself.

        `what` says what each file holds, for a user who named one file where there are several.
        """
        paths = [out] if out.suffix == suffix and not out.is_dir() else [out / name for name in names]
        if len(paths) < len(names):
            raise InputError(
                f"{self.run.folder.root} gives {len(names):,} files, one for each {what}, and {out} names one. "
                f"Name a folder, as in `--out {out.with_suffix('')}/`."
            )
        _refuse_taken(paths)
        refuse_among_evidence(out)
        folder = paths[0].parent.resolve()
        if not (existing := next(each for each in (folder, *folder.parents) if each.exists())).is_dir():
            raise InputError(f"{existing} is a file, and is left as it is. Choose another --out.")
        with tempfile.TemporaryDirectory(prefix=".", dir=existing) as scratch, ExitStack() as undo:
            files = [NewFile(Path(scratch, str(number)), path) for number, path in enumerate(paths)]
            yield dict(zip(names, files, strict=True))
            self._scan.refuse("Nothing is exported.")
            _refuse_taken(paths)
            folder.mkdir(parents=True, exist_ok=True)
            for file in files:
                undo.callback(file.draft.rename(file.path).unlink)
            undo.pop_all()


def _refuse_taken(paths: list[Path]) -> None:
    if taken := next((path for path in paths if path.exists() or path.is_symlink()), None):
        raise InputError(f"{taken} exists, and is left as it is. Choose another --out.")


def as_json(value: object) -> bytes:
    """Half a surrogate pair, which a model may write and UTF-8 cannot hold, becomes a question mark."""
    return _ENCODER.encode(value).encode(errors="replace")


def parsed_arguments(text: str) -> Json | None:
    """A call's arguments, or None unless they are an object that any reader takes: finite, and not too deep."""
    try:
        arguments: Json | None = jiter.from_json(as_json(json_object(text or "{}")), allow_inf_nan=False)
    except (ValueError, RecursionError):
        return None
    return arguments


def present(**fields: object) -> Json:
    """The fields that have a value. What is not known is left out, and is never written as zero."""
    return {name: value for name, value in fields.items() if value is not None}


def source_of(model: PlannedModel) -> str:
    """What gave an episode's replies, in a few words."""
    if model.control:
        return "a scripted control, not a model"
    if model.reach == "nothing":
        return "no model"
    return "a model" if model.inference else "a program that is not declared to run a model"


def slug(text: str) -> str:
    """The text as part of a file's name, with no underscore, since that stands between the parts."""
    return re.sub(r"[^A-Za-z0-9]+", "-", text)[-LONGEST_SLUG:].strip("-") or "x"
