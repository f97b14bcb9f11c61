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
from studyseal.harness.runner import pace
from studyseal.harness.runner.backend import RunState, Workload
from studyseal.harness.runner.boot import CacheProber, refuse_another_model, run_probes
from studyseal.harness.runner.pace import PROMPT_FAULTS, PacedServer, RateLimiter, failure_reason
from studyseal.harness.verifiers.proof import Uncalibrated, calibration_of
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
    *("malformed_reply", "empty_reply", "unfinished_reply", "reply_too_large"),
    *("finished_by_error", "finished_by_abort"),
)
# The same settings passed with a short prompt, so a probe that gets one of these is longer than the context.
TOO_LONG = ("http_400", "http_413", "http_422")
BYTES_PER_TOKEN_OF_PROSE = 4
# The lengths of calibration prompts. Each is clear of a provider's minimum: 512, 1,024, 2,048 or 4,096 tokens.
PROBE_WORDS = (160, 768, 1536, 3072, 5120)
# A provider may write its cache on the first warm request, or hit only on the third.
WARM_REPEATS = 3


async def preflight(
    run: RunState, label: str, hosted: Hosted, asked: Json, limiter: RateLimiter, workload: Workload
) -> str:
    """Makes the first requests, and returns the hash of their boot receipt. It is stored even if they fail."""
    journal, say = run.journal, run.say
    server = PreflightServer(hosted, limiter, run, label)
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
        if request := workload.calibration_request:
            exchanges = await _calibrate(server, request, workload.longest_prompt)
            if failure_reason(exchanges[-1]) not in (None, *PROMPT_FAULTS, *TOO_LONG):
                raise pace.stop_error(label, exchanges[-1])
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
        _report_cache(journal.ledger.boots[stored], list(workload.prompts.values()), say)
    return stored


class PreflightServer(PacedServer):
    """A server that keeps every request that is sent, holds each to the budget, and makes a failed one again."""

    def __init__(self, server: Hosted, limiter: RateLimiter, run: RunState, label: str) -> None:
        super().__init__(server, limiter)
        self.sent: list[Exchange] = []
        self._run, self._label = run, label

    async def chat(self, request: Json, state: State, salt: str, intent: str) -> Exchange:
        rule, sent_before = self._run.journal.plan.header.retry, len(self.sent)

        async def once() -> Exchange:
            self._run.budget.afford(self._label, usage.probe_estimate(json.dumps(request), request["max_tokens"]))
            # A cold request that failed may have filled the cache, so its retry needs another salt.
            fresh = f"{salt}-{len(self.sent)}" if state == "cold" and len(self.sent) > sent_before else salt
            exchange = await PacedServer.chat(self, request, state, fresh, intent)
            if exchange.fault != "not_sent":
                self.sent.append(exchange)
            self._run.budget.spend_at_boot(self._label, exchange)
            return exchange

        def should_retry(reason: str, tries: int) -> bool:
            may_pass = rule.retries(reason) or reason in (*GARBLED, *PROMPT_FAULTS)
            return may_pass and reason != "unreachable" and tries < rule.attempts

        return await pace.with_retries(once, should_retry)


async def _calibrate(server: Server, request: Json, longest_prompt: int) -> tuple[Exchange, ...]:
    """Calibrates a provider's cache. That costs money, so it ends at the first prompt longer than the study's."""
    prober = CacheProber(server, request, WARM_REPEATS, "Reply with OK, and ignore the rest:")
    await prober.send(1, "warm-up")
    for words in PROBE_WORDS:
        if failure_reason(prober.exchanges[-1]) or await prober.measure(words) or words >= longest_prompt:
            break
    return tuple(prober.exchanges)


async def _try_settings(hosted: Hosted, server: Server, pending: Sequence[Episode], say: Say) -> Reply:
    """Tries each different set of the episodes' settings once, through `server`. Returns the first reply."""
    label = pending[0].model
    settings = {json.dumps(e.request | {"messages": 0, "seed": 0}, sort_keys=True): e.request for e in pending}
    replies = [
        await _send_until_accepted(hosted, server, label, request | {"messages": MESSAGES})
        for request in settings.values()
    ]
    for name in hosted.left_out:
        say(f"{label} {NOTICES[name]}.")
    return replies[0]


async def _send_until_accepted(hosted: Hosted, server: Server, label: str, request: Json) -> Reply:
    """Leaves out optional fields that the provider refuses, until it replies. Any other refusal stops the run."""
    while True:
        exchange = await server.chat(request, "cold", "greeting", "greeting")
        if isinstance(reply := wire.read(exchange), Reply):
            break
        if refused := [name for name in SAMPLING if name in request and _complains_of(exchange, name)]:
            raise _sampling_refused(label, refused, exchange)
        sent = [name for name in OPTIONAL if name not in hosted.left_out and (name != "logprobs" or name in request)]
        suspects = [name for name in sent if _complains_of(exchange, name)]
        if "logprobs" in sent and reply.reason in REFUSALS:
            suspects.append("logprobs")
        if not suspects:
            raise await _diagnosis(server, label, request, exchange)
        hosted.left_out[suspects[0]] = reply.reason
    if ignored := await hosted.ignored(request):
        raise RunStoppedError(f"{label}: litellm would leave out `{ignored[0]}` of `extra_body`. Remove it.")
    return reply


async def _diagnosis(server: Server, label: str, request: Json, refusal: Exchange) -> RunStoppedError:
    """The error for a refusal that names no field. One more request shows if the sampling values caused it."""
    sampled = [name for name in SAMPLING if name in request]
    if sampled and failure_reason(refusal) in REFUSALS:
        plain = {key: value for key, value in request.items() if key not in sampled}
        if failure_reason(await server.chat(plain, "cold", "greeting", "greeting")) is None:
            return _sampling_refused(label, sampled, refusal)
    return pace.stop_error(label, refusal)


def _complains_of(exchange: Exchange, field: str) -> bool:
    words = pace.server_message(exchange) if exchange.status != 200 else ""
    return re.search(rf"(?<![a-z]){field.replace('_', '_?')}\b", words, re.IGNORECASE) is not None


def _sampling_refused(label: str, fields: Sequence[str], exchange: Exchange) -> RunStoppedError:
    setting = ", ".join(f"{name}: null" for name in fields)
    # litellm goes on to advise a setting of its own, which drops fields without a word.
    reason = pace.server_message(exchange).partition(" To drop ")[0]
    return RunStoppedError(
        f"{label} refuses the study's {', '.join(fields)}: {reason}\n"
        f"To run without that, add `sampling: {{{setting}}}` to the model. Each record then says so."
    )


def _refuse_another_upstream(label: str, pinned: str | None, served_by: str | None) -> None:
    """Compares loosely: a pin is a slug, such as google-vertex/global, and a reply gives a name, such as Google."""
    if pinned and served_by:
        slug, name = (re.sub(r"[^a-z0-9]", "", text.lower()) for text in (pinned.partition("/")[0], served_by))
        if slug[:4] != name[:4] and not name.startswith(slug):
            raise RunStoppedError(f"{label} is pinned to {pinned}, but {served_by} answered. Correct `upstream`.")


def _report_cache(boot: Boot, proving: Sequence[Episode], say: Say) -> None:
    cache = calibration_of(boot)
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
