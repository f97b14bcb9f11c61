"""The writing side of a run folder: open or resume it, add receipts, and seal it."""

import itertools
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from studyseal.adapters.wire import Json
from studyseal.analysis.compute import TableError, compute_tables, to_csv
from studyseal.harness.errors import EvidenceError, InputError, RunStoppedError
from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.folder import EPISODES, LOGS, PLAN, RECEIPTS, RECORDS, SEAL, TABLES, RunFolder
from studyseal.harness.evidence.plan import FORMAT, Episode, Plan, read_header, write_plan
from studyseal.harness.evidence.receipts import Boot, Line, Receipt
from studyseal.harness.evidence.shards import Shard, packed
from studyseal.harness.evidence.unsealed import keep_errors
from studyseal.harness.evidence.writer import Writer
from studyseal.harness.plugins.registry import verifiers_for
from studyseal.harness.verifiers.ledger import Ledger
from studyseal.harness.verifiers.own_code import OwnCode

CHANGES = {"episodes_sha256": "prompts or settings", "definitions": "view SQL", "tables": "table SQL"}


def default_folder(plan: Plan) -> RunFolder:
    """The same command finds its unsealed run again, and starts a new one beside a sealed one."""
    return next(folder for folder in default_folders(plan) if not folder.sealed)


def default_folders(plan: Plan) -> Iterator[RunFolder]:
    stem = re.sub(r"\W+", "-", plan.header.name[:50]).strip("-") + f"-{plan.sha256[:8]}"
    return (RunFolder(Path("results", f"{stem}-{number}" if number > 1 else stem)) for number in itertools.count(1))


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}"


def refuse_other_contents(folder: RunFolder, plan: Plan) -> None:
    """A folder may be new, hold this plan, or hold a plan under which nothing has run."""
    if not (folder / PLAN).exists():
        others = (path for path in folder.root.glob("[!.]*") if path.name != LOGS)
        if folder.root.is_file() or any(others):
            raise InputError(f"{folder.root} holds other files, and no run. Choose a new or empty folder for --out.")
        return
    stored = read_header(folder)
    if stored != plan.header and (folder.sealed or _has_episodes(folder)):
        if stored.format != FORMAT:
            raise InputError(
                f"{folder.root} holds a run of format {stored.format}, whose verdicts would be pooled with newer ones. "
                "It can still be read. Add to it with the release that started it, or choose another --out."
            )
        changed = [CHANGES.get(key, key) for key, value in stored if value != getattr(plan.header, key)]
        raise InputError(
            f"{folder.root} holds a run of another plan (it differs in: {', '.join(changed)}). "
            "Restore the study to resume that run, or choose another --out."
        )


def _has_episodes(folder: RunFolder) -> bool:
    whole = (line for line in receipts.lines(folder) if line.stored.endswith(b"\n"))
    return any(not isinstance(line.receipt(), Boot) for line in whole)


def _count_lines(path: Path) -> int:
    return sum(line.endswith(b"\n") for line in Shard(path)) if path.exists() else 0


class Journal:
    """Receipts are the only state. records.jsonl is rebuilt from them on opening, so it is never ahead of them."""

    def __init__(self, folder: RunFolder, plan: Plan, own: Sequence[OwnCode], still_ours: Callable[[], None]) -> None:
        self._still_ours = still_ours
        self.folder = folder
        self.plan = plan
        self.ledger = Ledger(plan, verifiers_for(plan.header, own))
        if folder.shards() and read_header(folder) != plan.header:
            # Boots of a study that was corrected before any episode ran.
            (folder / RECEIPTS).rename(folder / LOGS / f"receipts-{secrets.token_hex(4)}")
        write_plan(folder, plan)
        try:
            size = self._read_receipts()
        except EvidenceError as error:
            raise EvidenceError(f"{folder.root} cannot resume: {error} Restore it, or choose another --out.") from error
        self._writer = Writer(folder, self.ledger.last, size)
        folder.replace(RECORDS, self.ledger.records.lines())

    def _read_receipts(self) -> int:
        """Enters them in the ledger, mends what a crash left, and returns the size of the last line's shard."""
        names, size = self.folder.shards(), 0
        for name in names:
            shard, torn = Shard(self.folder / name), False
            for number, stored in enumerate(shard, 1):
                if not (torn := name == names[-1] and not stored.endswith(b"\n")):
                    self.ledger.enter(Line(name, number, stored))
                    size = size * (number > 1) + len(stored)
            if shard.is_damaged and len(self.ledger.records) < _count_lines(self.folder / RECORDS):
                raise EvidenceError(f"{name} is damaged, and receipts that have records cannot be read.")
            if torn or shard.is_open:
                self._mend(name)
        return size

    def _mend(self, name: str) -> None:
        """Writes the shard again with its whole lines, since nothing can be added to a frame that was left open."""
        with (self.folder / name).open("rb") as file:
            self.folder.replace(f"{LOGS}/torn-{secrets.token_hex(4)}.jsonl.zst", file)
        self.folder.replace(name, packed(line for line in Shard(self.folder / name) if line.endswith(b"\n")))

    def pending(self, model: str) -> Sequence[Episode]:
        """As they are now. It does not shrink as they settle."""
        return self.plan.episodes.of_model(model, self.ledger.records.lacks)

    def chained(self) -> Json:
        """The fields that tie the next receipt to this run."""
        return {
            "run_id": self.ledger.run_id or new_run_id(),
            "plan_sha256": self.plan.sha256,
            "previous_sha256": self.ledger.head,
            "written": datetime.now(UTC).isoformat(timespec="milliseconds"),
        }

    def write(self, receipt: Receipt) -> None:
        """Blocks until it is on the disk."""
        self._add(receipt)
        self._writer.end_frame()

    def close(self) -> None:
        """For a run that stops. If this fails too, the next start mends the shard."""
        with suppress(OSError, RunStoppedError):
            self._still_ours()
            self._writer.end_frame()

    async def commit(self, kind: type[Receipt], **fields: Any) -> str:
        """Add a receipt with these fields, and return its hash once it is on the disk."""
        line = self._add(kind(**self.chained(), **fields))
        await self._writer.synced()
        return line.sha256

    def _add(self, receipt: Receipt) -> Line:
        """The verdict comes from the stored bytes."""
        self._still_ours()
        keep_errors(self.folder, receipt.sent if isinstance(receipt, Boot) else getattr(receipt, "exchanges", ()))
        line = self._writer.append(receipt)
        self.ledger.enter(line)
        if self.ledger.settled:
            self._writer.hold(self.ledger.settled)
        return line

    def seal(self) -> None:
        assert self.ledger.last is not None
        assert len(self.ledger.records) == len(self.plan.episodes)
        self._still_ours()
        self._writer.end_frame()
        self.folder.replace(RECORDS, self.ledger.records.lines())
        try:
            tables = compute_tables(self.folder.root, partial=False)
        except TableError as error:
            raise RunStoppedError(f"Every episode has its record, but the run cannot be sealed yet. {error}") from error
        for table in tables:
            self.folder.replace(f"{TABLES}/{table.name}.csv", [to_csv(table).encode()])
        planned = {f"{TABLES}/{table.name}.csv" for table in self.plan.header.tables}
        ours = {PLAN, EPISODES, RECORDS, *planned, *receipts.shards_up_to(self.ledger.last)}
        if stray := [name for name in self.folder.sealable() if name not in ours]:
            raise RunStoppedError(
                f"{self.folder / stray[0]} is not this run's, and would be sealed with it. Move it out."
            )
        self.folder.replace(SEAL, [receipts.seal_bytes(receipts.digests(self.folder), self.ledger.last, FORMAT)])
