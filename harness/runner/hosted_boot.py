"""From a hosted model to a boot receipt that episodes can cite."""

import json
import re
from collections.abc import Sequence

from studyseal.adapters.contract import Say
from studyseal.adapters.hosted.server import Hosted
from studyseal.adapters.wire import Exchange, Json, Observation, State
from studyseal.harness import estimate, release
from studyseal.harness.errors import RunStoppedError
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.receipts import Boot, Probe
from studyseal.harness.runner import retry
from studyseal.harness.runner.boot import run_probes
from studyseal.harness.runner.calibrate import calibrate_hosted
from studyseal.harness.runner.greet import greet
from studyseal.harness.runner.identity import refuse_another_model
from studyseal.harness.runner.pace import OWN_FAULTS, Pace, Paced
from studyseal.harness.runner.state import RunState
from studyseal.harness.runner.workload import Workload
from studyseal.harness.verifiers.proof.calibration import Uncalibrated
from studyseal.harness.verifiers.proof.hosted import cache_of
from studyseal.harness.verifiers.usage import usage_of

# No verdict rests on a request at boot, so one that came back garbled is made again too.
GARBLED = (
    "malformed_reply",
    "empty_reply",
    "unfinished_reply",
    "reply_too_large",
    "finished_by_error",
    "finished_by_abort",
)
# The same settings passed with a short prompt, so a probe that gets one of these is longer than the context.
TOO_LONG = ("http_400", "http_413", "http_422")
BYTES_PER_TOKEN_OF_PROSE = 4


class Booting(Paced):
    """Keeps every request that is sent, holds each to the budget, and makes a failed one again."""

    def __init__(self, server: Hosted, pace: Pace, running: RunState, label: str) -> None:
        super().__init__(server, pace)
        self.sent: list[Exchange] = []
        self._running, self._label = running, label

    async def chat(self, request: Json, state: State, salt: str, intent: str) -> Exchange:
        rule, first = self._running.journal.plan.header.retry, len(self.sent)

        async def once() -> Exchange:
            self._running.budget.afford(
                self._label, estimate.probe_estimate(json.dumps(request), request["max_tokens"])
            )
            # The failed request may have filled the cache.
            fresh = f"{salt}-{len(self.sent)}" if state == "cold" and len(self.sent) > first else salt
            exchange = await Paced.chat(self, request, state, fresh, intent)
            self.sent += [exchange] * (exchange.fault != "not_sent")
            self._running.budget.spend_at_boot(self._label, exchange)
            return exchange

        def again(exchange: Exchange) -> bool:
            reason = str(retry.failure(exchange))
            return reason != "unreachable" and (rule.retries(reason) or reason in (*GARBLED, *OWN_FAULTS))

        last: Exchange = await retry.retrying(again, lambda tries: tries >= rule.attempts)(once)
        return last


async def boot_hosted(
    running: RunState, label: str, hosted: Hosted, asked: Json, pace: Pace, workload: Workload
) -> str:
    """Store the boot receipt and return its hash. What was sent is stored even if the boot fails."""
    journal, say = running.journal, running.say
    server = Booting(hosted, pace, running, label)
    reported: Json = {}
    probes: dict[str, Probe] = {}
    exchanges: tuple[Exchange, ...] = ()
    try:
        reply = await greet(hosted, server, list(workload.examples.values()), say)
        reported = {"model": reply.model, "served_by": reply.served_by}
        _refuse_another_upstream(label, asked["upstream"], reply.served_by)
        refuse_another_model(journal.ledger.first_used_boots.get(label), asked, reported)
        say(f"{label} answers as {', from '.join(filter(None, reported.values())) or 'no named model'}.")
        probes = await run_probes(server, workload, say)
        if request := workload.calibration:
            exchanges = await calibrate_hosted(server, request, workload.longest_prompt)
            if retry.failure(exchanges[-1]) not in (None, *OWN_FAULTS, *TOO_LONG):
                raise retry.stopped(label, exchanges[-1])
    finally:
        kept = {exchange.ordinal for part in (exchanges, *(p.exchanges for p in probes.values())) for exchange in part}
        others = tuple(exchange for exchange in server.sent if exchange.ordinal not in kept)
        stored = await journal.commit(
            Boot,
            model=label,
            harness=release.revision(),
            asked=asked,
            reported=reported,
            machine=None,
            exchanges=exchanges,
            before=Observation(),
            after=Observation(),
            probes=probes | {"greeting": Probe(exchanges=others, observed={})},
            hosting=hosted.hosting(),
            usage=usage_of(server.sent),
        )
    if workload.prompts:
        _report(journal.ledger.boots[stored], list(workload.prompts.values()), say)
    return stored


def _refuse_another_upstream(label: str, pinned: str | None, served_by: str | None) -> None:
    """A pin is a slug, such as google-vertex/global, and a reply gives a name, such as Google."""
    if pinned and served_by:
        slug, name = (re.sub(r"[^a-z0-9]", "", text.lower()) for text in (pinned.partition("/")[0], served_by))
        if slug[:4] != name[:4] and not name.startswith(slug):
            raise RunStoppedError(f"{label} is pinned to {pinned}, but {served_by} answered. Correct `upstream`.")


def _report(boot: Boot, proving: Sequence[Episode], say: Say) -> None:
    cache = cache_of(boot)
    if isinstance(cache, Uncalibrated):
        say(f"{boot.model}: {cache.evidence}. Outputs are still compared, but they prove nothing about the cache.")
        return
    cold = (
        "a fresh cold misses" if cache.forces_cold else "cold cannot be forced, so replies are classed by their counts"
    )
    say(f"Calibrated: a repeat hits, {cold}, and hits come in steps of {cache.granularity} token(s).")
    lengths = {e.task_id: len(str(e.request["messages"]).encode()) // BYTES_PER_TOKEN_OF_PROSE for e in proving}
    short = sum(not cache.can_be_warm(length + cache.template_tokens) for length in lengths.values())
    say(f"About {short} of {len(lengths)} prompts are too short to be cached (under {cache.shortest_prompt} tokens).")
