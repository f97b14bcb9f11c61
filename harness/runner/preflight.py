"""A hosted model's first requests, which become the boot receipt that its episodes cite.

They find whether the provider takes the key, the model's name and the study's settings, and how its cache behaves.
"""

import json
import re
from collections.abc import Sequence

from studyseal.adapters import wire
from studyseal.adapters.contract import Say, Server
from studyseal.adapters.hosted import OPTIONAL, Hosted
from studyseal.adapters.wire import Exchange, Json, Observation, Reply, State
from studyseal.adapters.wire.stored import SETTINGS
from studyseal.harness import release
from studyseal.harness.errors import RunStoppedError
from studyseal.harness.evidence import usage
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.receipts import Boot, Probe
from studyseal.harness.runner.backend import RunState, Workload
from studyseal.harness.runner.boot import calibrate_hosted, refuse_another_model, run_probes
from studyseal.harness.runner.pace import OWN_FAULTS, Pace, Paced, failure, retrying, said, stopped
from studyseal.harness.verifiers.proof import Uncalibrated, cache_of
from studyseal.harness.verifiers.reading import usage_of

MESSAGES = [{"role": "user", "content": "Reply with OK."}]
SAMPLING = [name for name in SETTINGS if name != "max_tokens"]
# How a request is refused for what it holds. OpenRouter answers 404 when no upstream takes every field.
REFUSALS = ("not_sent", "http_400", "http_422", "unknown_model")
NOTICES = {
    "logprobs": "gives no logprobs, so only text is compared",
    "prompt_cache_options": "has no switch for its cache",
    "max_completion_tokens": "takes max_tokens as max_completion_tokens",
}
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


class PreflightServer(Paced):
    """Keeps every request that is sent, holds each to the budget, and makes a failed one again."""

    def __init__(self, server: Hosted, pace: Pace, run: RunState, label: str) -> None:
        super().__init__(server, pace)
        self.sent: list[Exchange] = []
        self._run, self._label = run, label

    async def chat(self, request: Json, state: State, salt: str, intent: str) -> Exchange:
        rule, first = self._run.journal.plan.header.retry, len(self.sent)

        async def once() -> Exchange:
            self._run.budget.afford(self._label, usage.probe_estimate(json.dumps(request), request["max_tokens"]))
            # The failed request may have filled the cache.
            fresh = f"{salt}-{len(self.sent)}" if state == "cold" and len(self.sent) > first else salt
            exchange = await Paced.chat(self, request, state, fresh, intent)
            self.sent += [exchange] * (exchange.fault != "not_sent")
            self._run.budget.spend_at_boot(self._label, exchange)
            return exchange

        def again(exchange: Exchange) -> bool:
            reason = str(failure(exchange))
            return reason != "unreachable" and (rule.retries(reason) or reason in (*GARBLED, *OWN_FAULTS))

        last: Exchange = await retrying(again, lambda tries: tries >= rule.attempts)(once)
        return last


async def preflight(run: RunState, label: str, hosted: Hosted, asked: Json, pace: Pace, workload: Workload) -> str:
    """Store the boot receipt and return its hash. What was sent is stored even if the boot fails."""
    journal, say = run.journal, run.say
    server = PreflightServer(hosted, pace, run, label)
    reported: Json = {}
    probes: dict[str, Probe] = {}
    exchanges: tuple[Exchange, ...] = ()
    try:
        reply = await _try_settings(hosted, server, list(workload.examples.values()), say)
        reported = {"model": reply.model, "served_by": reply.served_by}
        _refuse_another_upstream(label, asked["upstream"], reply.served_by)
        refuse_another_model(journal.ledger.first_used_boots.get(label), asked, reported)
        say(f"{label} answers as {', from '.join(filter(None, reported.values())) or 'no named model'}.")
        probes = await run_probes(server, workload, say)
        if request := workload.calibration:
            exchanges = await calibrate_hosted(server, request, workload.longest_prompt)
            if failure(exchanges[-1]) not in (None, *OWN_FAULTS, *TOO_LONG):
                raise stopped(label, exchanges[-1])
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


async def _try_settings(hosted: Hosted, server: Server, pending: Sequence[Episode], say: Say) -> Reply:
    """Tries each different set of the episodes' settings once, through `server`. Returns the first reply."""
    label = pending[0].model
    settings = {json.dumps(e.request | {"messages": 0, "seed": 0}, sort_keys=True): e.request for e in pending}
    replies = [
        await _accepted(hosted, server, label, request | {"messages": MESSAGES}) for request in settings.values()
    ]
    for word in hosted.left_out:
        say(f"{label} {NOTICES[word]}.")
    return replies[0]


async def _accepted(hosted: Hosted, server: Server, label: str, request: Json) -> Reply:
    """Leaves out optional fields that the provider refuses, until it replies. Any other refusal stops the run."""
    while True:
        exchange = await server.chat(request, "cold", "greeting", "greeting")
        if isinstance(reply := wire.read(exchange), Reply):
            break
        if refused := [name for name in SAMPLING if name in request and _names(exchange, name)]:
            raise _refusal(label, refused, exchange)
        left = [word for word in OPTIONAL if word not in hosted.left_out and (word != "logprobs" or word in request)]
        suspects = [word for word in left if _names(exchange, word)]
        suspects += ["logprobs"] * ("logprobs" in left and reply.reason in REFUSALS)
        if not suspects:
            raise await _diagnosis(server, label, request, exchange)
        hosted.left_out[suspects[0]] = reply.reason
    if ignored := await hosted.ignored(request):
        raise RunStoppedError(f"{label}: litellm would leave out `{ignored[0]}` of `extra_body`. Remove it.")
    return reply


async def _diagnosis(server: Server, label: str, request: Json, refusal: Exchange) -> RunStoppedError:
    """A refusal that names no field may still be for the sampling values."""
    sampled = [name for name in SAMPLING if name in request]
    if sampled and failure(refusal) in REFUSALS:
        plain = {key: value for key, value in request.items() if key not in sampled}
        if failure(await server.chat(plain, "cold", "greeting", "greeting")) is None:
            return _refusal(label, sampled, refusal)
    return stopped(label, refusal)


def _names(exchange: Exchange, field: str) -> bool:
    words = said(exchange) if exchange.status != 200 else ""
    return re.search(rf"(?<![a-z]){field.replace('_', '_?')}\b", words, re.IGNORECASE) is not None


def _refusal(label: str, fields: Sequence[str], exchange: Exchange) -> RunStoppedError:
    setting = ", ".join(f"{name}: null" for name in fields)
    # litellm goes on to advise a setting of its own, which drops fields without a word.
    reason = said(exchange).partition(" To drop ")[0]
    return RunStoppedError(
        f"{label} refuses the study's {', '.join(fields)}: {reason}\n"
        f"To run without that, add `sampling: {{{setting}}}` to the model. Each record then says so."
    )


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
