"""What a whole study would take, from the receipts of its pilot."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from studyseal.adapters.wire import Json
from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.folder import EPISODES, RECORDS, RunFolder
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.receipts import Attempt, Boot, Line, Part, Start
from studyseal.harness.runner.budget import prices
from studyseal.harness.study.plan import Resolved
from studyseal.harness.verifiers.usage import usage_of


def project(folder: RunFolder, resolved: Resolved) -> Json:
    """Each model and block is scaled by itself. Calibration's cost and size count once, and its time not at all.

    The boots of an episode that restarts its engine are part of that episode.
    """
    known = prices(resolved.models, None)
    seconds = size = cost = unpacked = 0.0
    for line, factor, scaled_seconds in _scaled(folder, resolved):
        seconds, size, receipt = seconds + scaled_seconds, size + factor * len(line.stored), line.receipt()
        unpacked += len(line.stored)
        if isinstance(receipt, Boot) and receipt.model in known:
            cost += factor * usage_of(receipt.sent).cost(known[receipt.model])
        elif isinstance(receipt, Part | Attempt) and (model := _episode(resolved, receipt).model) in known:
            cost += factor * usage_of(receipt.exchanges).cost(known[model])
    size *= sum((folder / name).stat().st_size for name in folder.shards()) / unpacked
    episodes = sum(resolved.full_size.values())
    size += sum((folder / name).stat().st_size for name in (EPISODES, RECORDS)) * episodes / len(resolved.plan.episodes)
    priced = all(label in known for label, model in resolved.models.items() if model.provider)
    return {
        "episodes": episodes,
        "seconds": round(seconds),
        "bytes": round(size),
        "cost": round(cost, 2) if priced else None,
    }


def _episode(resolved: Resolved, receipt: Part | Attempt) -> Episode:
    planned = resolved.plan.episodes
    return receipt.episode if isinstance(receipt, Attempt) else planned[planned.ids.find(receipt.episode_id) or 0]


def _scaled(folder: RunFolder, resolved: Resolved) -> Iterator[tuple[Line, float, float]]:
    """Each line, how many like it the whole study would have, and the seconds that it would take to come to them."""
    planned = resolved.plan.episodes
    piloted = Counter((episode.model, episode.block) for episode in planned)
    interrupted, restarts = _survey(folder)

    def scale(episode_id: str) -> float:
        episode = planned[planned.ids.find(episode_id) or 0]
        return resolved.full_size[episode.model, episode.block] / piloted[episode.model, episode.block]

    active: dict[str, float] = {}
    clock = None
    for line in receipts.lines(folder):
        receipt = line.receipt()
        now = datetime.fromisoformat(receipt.written).timestamp()
        key = receipt.episode.episode_id if isinstance(receipt, Attempt) else restarts.get(line.sha256)
        key = receipt.episode_id if isinstance(receipt, Start | Part) else key
        factor = scale(key) if key else 1
        # Episodes that ran side by side share the time, and a wait between them belongs to the next.
        sharing = list(active.values()) or [factor if key else 0]
        yield line, factor, (now - (clock or now)) * sum(sharing) / len(sharing)
        clock = now
        if isinstance(receipt, Attempt):
            active.pop(receipt.episode.episode_id, None)
        elif isinstance(receipt, Start) and line.sha256 not in interrupted:
            active[receipt.episode_id] = factor


def _survey(folder: RunFolder) -> tuple[set[str], dict[str, str]]:
    """The start lines that have no receipt, and by each boot that came during an attempt that cites it, the episode."""
    interrupted: set[str] = set()
    restarts: dict[str, str] = {}
    boots: dict[str, int] = {}
    starts: dict[str, tuple[int, str]] = {}
    for place, line in enumerate(receipts.lines(folder)):
        if isinstance(receipt := line.receipt(), Boot):
            boots[line.sha256] = place
        elif isinstance(receipt, Start):
            interrupted.add(line.sha256)
            starts[receipt.episode_id] = place, line.sha256
        elif isinstance(receipt, Attempt):
            started, start_sha256 = starts.pop(key := receipt.episode.episode_id)
            if not receipt.interrupted:
                interrupted.remove(start_sha256)
            restarts |= {boot: key for boot in receipt.boots if boots[boot] > started}
    return interrupted, restarts
