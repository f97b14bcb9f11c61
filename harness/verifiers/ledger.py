"""Reads a run's receipts in order, and works out each episode's record from them.

The runner enters each receipt as it writes it, and `verify` enters them all again, so both follow the same rules: which
receipt may come next, when an attempt is made again, and which attempt settles an episode.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from studyseal.adapters.wire import Json
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.plan import Episode, Plan
from studyseal.harness.evidence.receipts import Attempt, Batch, Boot, JoinedParts, Line, Receipt, Start
from studyseal.harness.evidence.spool import Index, Spool, Spooled, int_array
from studyseal.harness.evidence.usage import Usage
from studyseal.harness.verifiers.copies import CopiedSoFar
from studyseal.harness.verifiers.reading import usage_of
from studyseal.harness.verifiers.records import Cited, EarlierAttempt, Verdict, record_line
from studyseal.harness.verifiers.verdicts import Verifiers
from studyseal.harness.verifiers.versions import NEWEST, VERSIONS

NO_REUSE = "is a copy, though the run names no run to reuse"


@dataclass
class History:
    """What has happened to one episode so far.

    `attempts` has the hash of each attempt's receipt, or of its start line while it has none. `finished` has those that
    ended in a route error, for the next attempt to cite, and `counted` is how many count towards the retry limit.
    `reason` is the last route error, which happened under the boot `boot`. `used` is the `usage` in its latest
    findings. `parts` is the evidence of an attempt that has not ended, or that which the next attempt goes on from.
    `reused` is set if it was copied from another run: that run's seal digest, and the tokens that were used there.
    """

    attempts: list[str] = field(default_factory=list)
    finished: list[EarlierAttempt] = field(default_factory=list)
    unfinished: bool = False
    interrupted: int = 0
    counted: int = 0
    reason: str | None = None
    boot: str = ""
    used: Json = field(default_factory=dict)
    parts: JoinedParts | None = None
    reused: tuple[str, Json] | None = None

    @property
    def usage(self) -> Usage:
        """The tokens that all its attempts have used."""
        if self.parts:
            return sum((earlier.usage for earlier in self.finished), usage_of(self.parts.exchanges))
        return Usage(**self.used)

    @property
    def new_usage(self) -> Usage:
        """The same, without the attempts that were copied from another run."""
        return self.usage - Usage(**self.reused[1]) if self.reused else self.usage


class Records(Mapping[str, bytes]):
    """The record of each settled episode, as a line. They are kept on the disk, and listed in plan order."""

    def __init__(self, ids: Index) -> None:
        self._ids = ids
        self._lines, self._numbers, self._count = Spool(), int_array(len(ids)), 0

    def __len__(self) -> int:
        return self._count

    def __contains__(self, episode_id: object) -> bool:
        return (index := self._ids.find(str(episode_id))) is not None and not self.lacks(index)

    def __getitem__(self, episode_id: str) -> bytes:
        if (index := self._ids.find(episode_id)) is None or self.lacks(index):
            raise KeyError(episode_id)
        return self._lines[self._numbers[index]]

    def __iter__(self) -> Iterator[str]:
        return (self._ids[index] for index, number in enumerate(self._numbers) if number >= 0)

    def lacks(self, index: int) -> bool:
        return self._numbers[index] < 0

    def lines(self) -> Iterator[bytes]:
        return (self._lines[number] for number in self._numbers if number >= 0)

    def put(self, index: int, line: bytes) -> None:
        self._count += self.lacks(index)
        self._numbers[index] = self._lines.append(line)

    def remove(self, index: int) -> None:
        self._count -= not self.lacks(index)
        self._numbers[index] = -1


class Histories(Mapping[str, History]):
    """The history of each episode that has started, by its id. Any other id gives an empty history.

    A settled episode's history is on the disk and leaves a few bytes in memory, so looking it up gives a copy.
    """

    def __init__(self, ids: Index) -> None:
        self._ids = ids
        self._in_memory: dict[str, History] = {}
        self._on_disk: Spooled[Json] = Spooled()
        self._numbers, self._count = int_array(len(ids)), 0

    def __len__(self) -> int:
        return self._count

    def __contains__(self, episode_id: object) -> bool:
        return episode_id in self._in_memory or self._number(str(episode_id)) >= 0

    def __getitem__(self, episode_id: str) -> History:
        if history := self._in_memory.get(episode_id):
            return history
        return History(**self._on_disk[number]) if (number := self._number(episode_id)) >= 0 else History()

    def __iter__(self) -> Iterator[str]:
        stored = (self._ids[index] for index, number in enumerate(self._numbers) if number >= 0)
        yield from (episode_id for episode_id in stored if episode_id not in self._in_memory)
        yield from self._in_memory

    def for_update(self, episode_id: str, index: int) -> History:
        """The episode's history, held in memory so that changes to it last."""
        if episode_id not in self._in_memory:
            number = self._numbers[index]
            self._count += number < 0
            self._in_memory[episode_id] = History() if number < 0 else History(**self._on_disk[number])
        return self._in_memory[episode_id]

    def move_to_disk(self, episode_id: str, index: int) -> None:
        self._numbers[index] = self._on_disk.append(vars(self._in_memory.pop(episode_id)))

    def _number(self, episode_id: str) -> int:
        return -1 if (index := self._ids.find(episode_id)) is None else self._numbers[index]


class Ledger:
    """The state of a run after the receipts that have been entered so far.

    `started` counts attempts, and `last` is the latest line. `settled` is the record that this line gave, if it gave
    one. `first_used_boots` has, for each model, the first boot under which an episode ran, or for which episodes were
    reused. `copied` is None unless the run reuses others.
    """

    def __init__(self, plan: Plan, verifiers: Verifiers) -> None:
        self.plan = plan
        self.run_id: str | None = None
        self.last: Line | None = None
        self.settled: bytes | None = None
        self.started = 0
        self.boots: dict[str, Boot] = {}
        self.first_used_boots: dict[str, Boot] = {}
        self.histories = Histories(plan.episodes.ids)
        self.records = Records(plan.episodes.ids)
        self.copied: CopiedSoFar | None = None
        self._verifiers = verifiers
        # A plan's verifiers all come from one release.
        self._rules = next((VERSIONS[version] for version in plan.header.verifiers.values()), NEWEST)

    @property
    def head(self) -> str:
        """The hash that the next receipt must cite as the one before it."""
        return self.last.sha256 if self.last else self.plan.sha256

    def enter(self, line: Line) -> Verdict | None:
        """Take in the next line, and return its verdict if it is an attempt's receipt."""
        receipt = line.receipt()
        index = self._episode_index(receipt)
        if problem := self._problem(receipt, index):
            raise EvidenceError(f"{line.place} {problem}.")
        self.run_id, self.last, self.settled = receipt.run_id, line, None
        if receipt.type == "boot":
            self._add_boot(line, receipt)
        elif receipt.type == "reuse":
            self.copied = CopiedSoFar(self.plan, receipt, self.boots)
        elif receipt.type == "batch":
            for member in receipt.under_way:
                self._add_part(line, member, receipt.boots)
        elif receipt.type == "reopening" or index is None:
            self._reopen()
        elif receipt.type == "attempt":
            return self._judge(line, receipt, index)
        elif receipt.type == "part":
            self._add_part(line, receipt.episode_id, receipt.boots)
        else:
            self._start(line, receipt, index)
        return None

    def awaits_judgement(self, episode: Episode) -> bool:
        """Whether an attempt at the episode was interrupted, and must be ended and judged before another starts.

        Before its first boot has a receipt, an attempt has one reply at most, which shows nothing.
        """
        parts = self.histories[episode.episode_id].parts
        return bool(parts and parts.boots) and not self._verifiers.keeps_parts(episode)

    def _add_boot(self, line: Line, boot: Boot) -> None:
        self.boots[line.sha256] = boot
        if self.copied and boot.copy_of:
            self.copied.pooled[boot.model] = own = self.copied.own_boots[boot.model]
            self.first_used_boots.setdefault(boot.model, own)
        elif self.copied:
            self.copied.are_over = True

    def _start(self, line: Line, start: Start, index: int) -> None:
        if start.reopens and self.copied and (reused := self.histories[start.episode_id].reused):
            self.copied.settled[reused[0]] -= 1
            self._reopen_one(start.episode_id, index)
        history = self.histories.for_update(start.episode_id, index)
        history.attempts.append(line.sha256)
        # An attempt counts as interrupted until its receipt arrives.
        history.unfinished, history.interrupted = True, history.interrupted + 1
        if history.parts and not self._verifiers.keeps_parts(self.plan.episodes[index]):
            history.parts = None
        self.started += 1

    def _add_part(self, line: Line, episode_id: str, boots: tuple[str, ...]) -> None:
        # An attempt that is under way has its history in memory.
        history = self.histories[episode_id]
        history.parts = history.parts or JoinedParts()
        history.parts.add(line, episode_id)
        for boot in (self.boots[cited] for cited in boots[:1]):
            self.first_used_boots.setdefault(boot.model, boot)

    def _episode_index(self, receipt: Receipt) -> int | None:
        if receipt.type == "start" or receipt.type == "part":
            return self.plan.episodes.ids.find(receipt.episode_id)
        return self.plan.episodes.ids.find(receipt.episode.episode_id) if receipt.type == "attempt" else None

    def _reopen(self) -> None:
        """Takes back the record of each episode that ended in a route error, as `--retry-errors` asks."""
        for index, episode_id in enumerate(self.records):
            if self.histories[episode_id].finished:
                self._reopen_one(episode_id, index)

    def _reopen_one(self, episode_id: str, index: int) -> None:
        history = self.histories.for_update(episode_id, index)
        history.counted, history.reason = 0, None
        self.histories.move_to_disk(episode_id, index)
        self.records.remove(index)

    def _judge(self, line: Line, attempt: Attempt, index: int) -> Verdict:
        """Judges an attempt, and settles its episode unless the plan's retry rule asks for another attempt."""
        episode, receipt_sha256, retry = attempt.episode, line.sha256, self.plan.header.retry
        history = self.histories.for_update(episode.episode_id, index)
        history.attempts[-1], history.unfinished = receipt_sha256, False
        if not attempt.interrupted:
            history.interrupted -= 1
        attempt = history.parts.ended_by(attempt) if history.parts else attempt
        boots = tuple(self.boots[cited] for cited in attempt.boots)
        self.first_used_boots.setdefault(episode.model, boots[0])
        try:
            verdict = self._verifiers(attempt, Cited(boots, tuple(history.finished)))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise EvidenceError(f"{line.place} does not hold what its verifier needs: {error}") from error
        # Only a route error is tried again, so a retry never erases a finding.
        reason = verdict.findings["reason"] if verdict.status == "ROUTE_ERROR" else None
        history.finished = [*history.finished, self._verifiers.earlier(attempt)] if reason else []
        history.parts = history.parts if reason and self._verifiers.keeps_parts(episode) else None
        history.used = verdict.findings.get("usage", history.used)
        if reason and attempt.interrupted:
            return verdict
        again = reason in retry.final_if_again and reason == history.reason and history.boot != attempt.boots[-1]
        history.reason, history.boot = reason, attempt.boots[-1]
        if reason in retry.uncounted and not again:
            return verdict
        history.counted += 1
        if not (reason and retry.retries(reason)) or history.counted >= retry.attempts:
            self.settled = record_line(self.plan, attempt, receipt_sha256, boots[0], verdict)
            self.records.put(index, self.settled)
            if attempt.copy_of and self.copied:
                self.copied.settled[attempt.copy_of.seal_sha256] += 1
                # An error that was reopened is settled a second time.
                self.copied.mended[attempt.copy_of.seal_sha256] += bool(attempt.copy_of.mended and not history.reused)
                history.reused, history.interrupted = (attempt.copy_of.seal_sha256, vars(history.usage)), 0
            self.histories.move_to_disk(episode.episode_id, index)
        return verdict

    def _problem(self, receipt: Receipt, index: int | None) -> str | None:
        """Why this receipt cannot come next, as the end of a sentence about its line. None if it can."""
        if receipt.plan_sha256 != self.plan.sha256:
            return "cites another plan than plan.json"
        if receipt.previous_sha256 != self.head:
            return "does not follow the line before it, which was changed or removed"
        if receipt.type == "reopening":
            return None if len(self.records) == len(self.plan.episodes) else "reopens a run that was not finished"
        if self.run_id not in (None, receipt.run_id):
            return "belongs to another run"
        if receipt.type == "reuse":
            return "names runs to reuse after episodes have begun" if self.started or self.copied else None
        if receipt.type == "start":
            return self._start_problem(receipt, index)
        if receipt.type == "part":
            return self._part_problem(receipt.episode_id, receipt.attempt, receipt.boots)
        if receipt.type == "batch":
            return self._batch_problem(receipt)
        return self._attempt_problem(receipt, index) if receipt.type == "attempt" else self._boot_problem(receipt)

    def _boot_problem(self, boot: Boot) -> str | None:
        hosted = any(model.provider for model in self.plan.header.models if model.label == boot.model)
        if hosted != (boot.hosting is not None):
            return "is not the kind of boot that its model has"
        if boot.copy_of and (problem := self.copied.boot_problem(boot) if self.copied else NO_REUSE):
            return problem
        usage = usage_of(boot.sent, self._rules) if hosted else None
        return None if boot.usage == usage else "counts other tokens than its replies do"

    def _start_problem(self, start: Start, index: int | None) -> str | None:
        if index is None:
            return "starts an episode that is not in the plan"
        if start.reopens:
            history, is_copying = self.histories[start.episode_id], self.copied and not self.copied.are_over
            if not (is_copying and history.reused and history.finished) or self.records.lacks(index):
                return "reopens an episode that is no copied error"
        elif not self.records.lacks(index):
            return "starts an episode that already had its outcome"
        if start.attempt != len(self.histories.for_update(start.episode_id, index).attempts) + 1:
            return f"starts attempt {start.attempt}, but an earlier attempt is missing or repeated"
        if self.histories[start.episode_id].parts and self.awaits_judgement(self.plan.episodes[index]):
            return "starts an episode again, though the evidence of its interrupted attempt was never judged"
        return None

    def _part_problem(self, episode_id: str, attempt: int, boots: tuple[str, ...]) -> str | None:
        history = self.histories[episode_id]
        if not history.unfinished or attempt != len(history.attempts):
            return f"is a part of attempt {attempt}, which is not under way"
        if not self.boots.keys() >= set(boots) or not _extends_boots(history.parts, boots):
            return "does not cite the boots of its attempt"
        return None

    def _batch_problem(self, batch: Batch) -> str | None:
        under_way = batch.under_way
        if not batch.by_member or len(set(batch.members)) < len(batch.members):
            return "does not hold one request for each of its members"
        if not under_way or any(member not in self.records for member in batch.members if member not in under_way):
            return "leaves out the attempt of a member that has no record"
        return next(filter(None, (self._part_problem(*each, batch.boots) for each in under_way.items())), None)

    def _attempt_problem(self, attempt: Attempt, index: int | None) -> str | None:
        if index is None or vars(attempt.episode) != vars(self.plan.episodes[index]):
            return "holds an episode that is not in the plan"
        history = self.histories[attempt.episode.episode_id]
        if not history.unfinished or attempt.attempt != len(history.attempts):
            return f"is attempt {attempt.attempt}, which has no start line"
        if list(attempt.earlier_attempts) != history.attempts[:-1]:
            return "does not cite the earlier attempts that the run holds"
        if list(attempt.parts or ()) != (history.parts.hashes if history.parts else []):
            return "does not cite the parts that the run holds"
        if not _extends_boots(history.parts, attempt.boots):
            return "does not cite the boots of its parts"
        cited = [self.boots.get(boot) for boot in attempt.boots]
        if not cited or any(boot is None or boot.model != attempt.episode.model for boot in cited):
            return "cites no boot of its model that the run holds"
        own = cited[-1:] if attempt.parts and self._verifiers.keeps_parts(attempt.episode) else cited
        if any(boot and boot.replica != attempt.replica for boot in own):
            return "names another replica than its boot does"
        if self.copied:
            return self.copied.attempt_problem(attempt, self.boots[attempt.boots[-1]])
        return NO_REUSE if attempt.copy_of else None


def _extends_boots(parts: JoinedParts | None, boots: tuple[str, ...]) -> bool:
    return parts is None or boots[: len(parts.boots)] == parts.boots
