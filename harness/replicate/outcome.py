"""Runs a replication, and holds it against the original."""

import asyncio
from dataclasses import dataclass

from studyseal.adapters.wire import Json
from studyseal.harness import lookup
from studyseal.harness.compare.headlines import headlines
from studyseal.harness.compare.pairs import Comparison, compare
from studyseal.harness.compare.sides import read_side
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.replicate.replica import Replica
from studyseal.harness.runner.run import Watcher, run
from studyseal.harness.verify.report import Held, Verification
from studyseal.harness.verify.run import verify


@dataclass(frozen=True)
class Outcome:
    """`new_errors` counts the episodes that ended in ROUTE_ERROR here, and not in the original."""

    verification: Verification
    comparison: Comparison
    headlines: list[Json]
    new_errors: int


def replicate(replica: Replica, folder: RunFolder, watcher: Watcher) -> Outcome:
    asyncio.run(run(replica.resolved, folder, watcher))
    verification, original = verify(folder, Held(own=replica.resolved.own)), replica.original
    if not verification.passed:
        raise EvidenceError(f"{folder.root} does not verify, so it is not compared: {verification.problem}")
    comparison = compare(read_side(original.folder), read_side(folder), replica.labels, by_placeholder=True)
    theirs, ours = lookup.read_records(original.folder), lookup.read_records(folder)
    new_errors = sum(
        ours[row["second"]]["status"] == "ROUTE_ERROR" != theirs[row["baseline"]]["status"]
        for row in comparison.unscored
    )
    rates = headlines(original.verification.tables, verification.tables, replica.labels)
    return Outcome(verification, comparison, rates, new_errors)
