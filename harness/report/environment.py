"""What the boot receipts say about the engines and the machines."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from studyseal.analysis.report.content import Environment
from studyseal.analysis.report.markup import clipped
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.report.episodes import DAMAGE
from studyseal.harness.report.index import Place

MOST_FACTS = 100
MOST_CHARACTERS = 8000
NO_MACHINE = "not known: the harness did not launch the server"


def environments(places: Sequence[Place]) -> list[Environment]:
    """A boot that cannot be read is left out, and `verify` names it."""
    alike = Counter[tuple[str, tuple[tuple[str, str], ...]]]()
    for place in places:
        with suppress(*DAMAGE):
            if isinstance(boot := place.read()[-1].receipt(), Boot):
                alike[boot.model, _facts(boot)] += 1
    return [Environment(model, count, facts) for (model, facts), count in alike.items()]


def _facts(boot: Boot) -> tuple[tuple[str, str], ...]:
    parts = {
        "machine": boot.machine or NO_MACHINE,
        "reported": boot.reported,
        "asked": boot.asked,
        "hosting": boot.hosting.model_dump() if boot.hosting else None,
        "Studyseal": boot.harness,
    }
    facts = [fact for name, value in parts.items() for fact in _flat(name, value)][:MOST_FACTS]
    absent = ", ".join(key for key, value in boot.reported.items() if value is None)
    facts += [("not reported", absent)] if absent else []
    return tuple((clipped(name), clipped(text, MOST_CHARACTERS)) for name, text in facts)


def _flat(name: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and len(value) <= MOST_FACTS // 4:
        yield from (fact for key, inner in value.items() for fact in _flat(f"{name} {key}", inner))
    elif isinstance(value, list) and value:
        yield name, (" " if name.endswith("arguments") else "\n").join(map(_text, value))
    elif value not in (None, [], ""):
        yield name, _text(value)


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
