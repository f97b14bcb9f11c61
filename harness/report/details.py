"""What the explorer shows of an episode's receipt."""

from studyseal.adapters import wire
from studyseal.adapters.wire import Json
from studyseal.analysis.report.content import Detail, Passage
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.report.fork import with_requests
from studyseal.harness.report.listing import AGENTS
from studyseal.harness.report.passages import asked, failure, passage
from studyseal.harness.report.transcript import with_transcript
from studyseal.harness.verifiers.thinking import answer_and_reasoning


def detail(name: str, attempt: Attempt, findings: Json, place: str) -> Detail:
    kind, receipt, messages = (
        attempt.episode.kind,
        f"{place}, attempt {attempt.attempt}",
        asked(attempt.episode.request),
    )
    if kind == "determinism":
        return with_requests(Detail(name, receipt, messages), attempt, findings)
    if kind in AGENTS:
        return with_transcript(Detail(name, receipt, messages), attempt, findings)
    return Detail(name, receipt, messages, outputs=_answer(attempt))


def _answer(attempt: Attempt) -> list[Passage]:
    shown = []
    for exchange in attempt.exchanges[-1:]:
        if isinstance(reply := wire.read(exchange), wire.Reply):
            answer, reasoning = answer_and_reasoning(reply)
            shown += [*[passage("reasoning", reasoning)] * bool(reasoning), passage("answer", answer)]
        else:
            shown.append(failure("the request", exchange, reply))
        shown += [passage("stderr", exchange.stderr)] if exchange.stderr else []
    expected = attempt.episode.design.get("expected")
    return [*shown, passage("expected", str(expected))] if expected else shown
