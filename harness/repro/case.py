"""One divergence, with the receipts that show it and the fewest requests that set it up."""

import itertools
from dataclasses import dataclass

from studyseal.adapters.wire import Json
from studyseal.harness import lookup
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.plan import PlannedModel, read_header
from studyseal.harness.evidence.receipts import Attempt, Boot
from studyseal.harness.verifiers.cited import Cited
from studyseal.harness.verifiers.determinism.judge import judge
from studyseal.harness.verifiers.determinism.sent import Request, Sent
from studyseal.harness.verifiers.versions import NEWEST


@dataclass(frozen=True)
class Case:
    """`findings` are derived again from the receipt, since the run need not have been verified."""

    attempt: Attempt
    receipt_sha256: str
    model: PlannedModel
    sent: Sent
    findings: Json

    @property
    def boot(self) -> Boot:
        return self.sent.boots[0]

    def waves(self) -> list[list[Request]]:
        """All that were sent, in the plan's order. Of a repeat that was made again, only the last try."""
        wave_of = [place for place, wave in enumerate(self.sent.waves) for _ in wave]
        last_tries = {(request.step.boot, request.number): request for request in self.sent.requests}
        ordered = (request for _, request in sorted(last_tries.items()))
        return [list(wave) for _, wave in itertools.groupby(ordered, lambda r: (r.step.boot, wave_of[r.number]))]

    def needed(self) -> list[list[Request]]:
        """The two requests that forked, with those that came beside them, filled their cache or began their boot."""
        sides = [(position, self.sent.requests[position].step) for position in self.findings["fork_between"]]

        def is_needed(request: Request) -> bool:
            return any(
                request.position == position
                or (request.position < position and step.state == "warm" and request.step.salt == step.salt)
                or (request.step.intent == "first" and request.step.boot == step.boot)
                for position, step in sides
            )

        return [wave for wave in self.waves() if any(map(is_needed, wave))]


def find_case(folder: RunFolder, name: str | None) -> Case:
    found = lookup.find_episode(folder, name) if name else lookup.first_fork(folder)
    if found is None:
        raise InputError(f"No episode in {folder.root} diverged, so there is nothing for a script to repeat.")
    attempt, episode = found.attempt, found.attempt.episode
    if episode.kind != "determinism":
        raise InputError(
            f"{episode.task_id} is a {episode.kind} episode, and --repro is for determinism. Leave it out."
        )
    try:
        [model] = [model for model in read_header(folder).models if model.label == episode.model]
        boots = _boots(folder, attempt)
        sent, findings = Sent.read(attempt, boots, NEWEST), judge(attempt, Cited(boots, ()), NEWEST).findings
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise EvidenceError(f"{found.place} does not fit its plan. `studyseal verify` names the cause.") from error
    if not findings["diverged"]:
        raise InputError(f"{episode.task_id} did not diverge. Name an episode that did, or none for the first fork.")
    return Case(attempt, found.record["execution"]["receipt_sha256"], model, sent, findings)


def _boots(folder: RunFolder, attempt: Attempt) -> tuple[Boot, ...]:
    cited = (line for line in receipts.lines(folder) if line.sha256 in attempt.boots)
    read = ((line.sha256, line.receipt()) for line in itertools.islice(cited, len(set(attempt.boots))))
    boots = {digest: receipt for digest, receipt in read if isinstance(receipt, Boot)}
    return tuple(boots[digest] for digest in attempt.boots)
