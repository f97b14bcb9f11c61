"""Writes a run folder: opens or resumes it, adds receipts and has them judged, and seals it."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from studyseal.adapters.wire import Json
from studyseal.analysis.compute import TableError, compute_tables, to_csv
from studyseal.harness.errors import EvidenceError, RunStoppedError
from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.folder import (
    BEFORE_COPYING,
    EPISODES,
    LOGS,
    PLAN,
    RECEIPTS,
    RECORDS,
    SEAL,
    TABLES,
    RunFolder,
    sync_folder,
)
from studyseal.harness.evidence.plan import FORMAT, Plan, read_header, write_plan
from studyseal.harness.evidence.receipts import Boot, Line, Receipt, Reopening, Reuse
from studyseal.harness.evidence.reuse import reuse_of
from studyseal.harness.evidence.shards import Shard, packed, shard_name
from studyseal.harness.evidence.unsealed import keep_errors
from studyseal.harness.evidence.writer import Writer
from studyseal.harness.plugins.registry import verifiers_for
from studyseal.harness.verifiers.ledger import Ledger
from studyseal.harness.verifiers.verdicts import OwnCode


class Journal:
    """The one writer of a run. Each receipt goes to the disk and then into `ledger`, which gives the records.

    Receipts are the only state: records.jsonl is rebuilt from them on opening, so it is never ahead of them.
    `check_lease` raises if another process has taken the folder over.
    """

    def __init__(self, folder: RunFolder, plan: Plan, own: Sequence[OwnCode], check_lease: Callable[[], None]) -> None:
        self.folder, self.plan, self._check_lease = folder, plan, check_lease
        self.ledger = Ledger(plan, verifiers_for(plan.header, own))
        _undo_copying(folder)
        if folder.shards() and (read_header(folder) != plan.header or _reused_nothing(folder)):
            # No episode has run, and the study, or the runs to reuse, may have been corrected since.
            (folder / RECEIPTS).rename(folder / LOGS / f"receipts-{secrets.token_hex(4)}")
        write_plan(folder, plan)
        try:
            size = self._read_receipts()
        except EvidenceError as error:
            raise EvidenceError(f"{folder.root} cannot resume: {error} Restore it, or choose another --out.") from error
        self._writer = Writer(folder, self.ledger.last, size)
        folder.replace(RECORDS, self.ledger.records.lines())

    async def commit(self, receipt_type: type[Receipt], **fields: Any) -> str:
        """Adds a receipt with these fields, and returns its hash once it is on the disk."""
        sha256 = self.add(receipt_type, **fields)
        await self.synced()
        return sha256

    def add(self, receipt_type: type[Receipt], **fields: Any) -> str:
        """As `commit`, for one of several receipts that are then `synced` together."""
        return self._add(receipt_type(**self._chain_fields(self.ledger.run_id), **fields)).sha256

    def add_copy(self, receipt: Receipt, **changes: Any) -> str:
        """Adds another run's receipt, with the time at which it was first written."""
        chained = self._chain_fields(self.ledger.run_id) | {"written": receipt.written}
        return self._add(receipt.model_copy(update=chained | changes)).sha256

    @contextmanager
    def copying(self) -> Iterator[None]:
        """The receipts that are added within this count all together, or are gone when the run is next opened."""
        self._writer.end_frame()
        self.folder.replace(BEFORE_COPYING, packed(line.stored for line in receipts.lines(self.folder)))
        yield
        self._writer.end_frame()
        (self.folder / BEFORE_COPYING).unlink()
        sync_folder(self.folder / LOGS)

    async def synced(self, *, blocking: bool = False) -> None:
        """`blocking` spares the hand-over to a thread, which costs as much as the sync, where nothing else is to do."""
        if blocking:
            self._writer.sync()
        await self._writer.synced()

    def sync_soon(self) -> None:
        """In place of `synced`, for receipts that nothing waits for."""
        self._writer.sync_soon()

    def seal(self) -> None:
        """Computes the tables from the records, and writes the seal over all the run's files."""
        assert self.ledger.last is not None
        assert len(self.ledger.records) == len(self.plan.episodes)
        self._check_lease()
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
        if stray := [self.folder / name for name in self.folder.sealable() if name not in ours]:
            raise RunStoppedError(f"{stray[0]} is not this run's, and would be sealed with it. Move it out.")
        self.folder.replace(SEAL, [receipts.seal_bytes(receipts.digests(self.folder), self.ledger.last, FORMAT)])

    def close(self) -> None:
        """Leaves the receipts of a run that stops as a whole file. If that fails, the next start mends it."""
        with suppress(OSError, RunStoppedError):
            self._check_lease()
            self._writer.end_frame()

    def reopen(self, seal_sha256: str) -> None:
        """Starts a new run after the receipts of the one that had this seal."""
        self._add(Reopening(**self._chain_fields(None), seal_sha256=seal_sha256))
        self._writer.end_frame()

    def _chain_fields(self, run_id: str | None) -> Json:
        """The fields that tie the next receipt to the one before it. Without a `run_id`, it gets a new one."""
        now = datetime.now(UTC)
        return {
            "run_id": run_id or f"{now:%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}",
            "plan_sha256": self.plan.sha256,
            "previous_sha256": self.ledger.head,
            "written": now.isoformat(timespec="milliseconds"),
        }

    def _add(self, receipt: Receipt) -> Line:
        self._check_lease()
        keep_errors(self.folder, receipt.sent if isinstance(receipt, Boot) else getattr(receipt, "exchanges", ()))
        line = self._writer.append(receipt)
        # The ledger judges the stored bytes, just as `verify` will.
        self.ledger.enter(line)
        if self.ledger.settled:
            self._writer.hold(self.ledger.settled)
        return line

    def _read_receipts(self) -> int:
        """Enters the stored receipts in the ledger, mends what a crash left, and returns the last shard's size."""
        names, size = self.folder.shards(), 0
        for name in names:
            shard, is_torn = Shard(self.folder / name), False
            for number, stored in enumerate(shard, 1):
                is_torn = name == names[-1] and not stored.endswith(b"\n")
                if not is_torn:
                    self.ledger.enter(Line(name, number, stored))
                    size = len(stored) if number == 1 else size + len(stored)
            if shard.is_damaged and len(self.ledger.records) < _count_lines(self.folder / RECORDS):
                raise EvidenceError(f"{name} is damaged, and receipts that have records cannot be read.")
            if is_torn or shard.is_open:
                self._mend(name)
        return size

    def _mend(self, name: str) -> None:
        """Writes the shard again with its whole lines, since nothing can be added to a frame that was left open."""
        with (self.folder / name).open("rb") as file:
            self.folder.replace(f"{LOGS}/torn-{secrets.token_hex(4)}.jsonl.zst", file)
        self.folder.replace(name, packed(line for line in Shard(self.folder / name) if line.endswith(b"\n")))


def has_episodes(folder: RunFolder) -> bool:
    if (folder / BEFORE_COPYING).exists():
        return False
    whole = (line for line in receipts.lines(folder) if line.stored.endswith(b"\n"))
    return any(not isinstance(line.receipt(), Boot | Reuse) for line in whole)


def _reused_nothing(folder: RunFolder) -> bool:
    """Whether the run named runs to reuse, and was stopped before it had any episode. Damage is reported later."""
    with suppress(EvidenceError):
        return not has_episodes(folder) and reuse_of(folder) is not None
    return False


def _undo_copying(folder: RunFolder) -> None:
    if (folder / BEFORE_COPYING).exists():
        for name in (*folder.shards(), RECORDS):
            (folder / name).unlink(missing_ok=True)
        (folder / RECEIPTS).mkdir(exist_ok=True)
        (folder / BEFORE_COPYING).rename(folder / shard_name(1))


def _count_lines(path: Path) -> int:
    return sum(line.endswith(b"\n") for line in Shard(path)) if path.exists() else 0
