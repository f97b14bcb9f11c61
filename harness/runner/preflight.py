"""A model's first requests, which find whether it takes the study's settings and tools, and how its cache behaves.

They become the boot receipt that its episodes cite. A run stops at the first problem, and `doctor --live` makes the
same calls with a `Checkup`, to hear of them all. Each request adds one thing to those before it, so that a refusal has
one cause: first the settings, then the system role, then the kinds' probes, and last the cache.
"""

import json
import math
import re
import secrets
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from studyseal.adapters import wire
from studyseal.adapters.contract import Say, Server, SilentServer
from studyseal.adapters.hosted import OPTIONAL, Hosted
from studyseal.adapters.serve import Serving
from studyseal.adapters.wire import Exchange, Json, Observation, Reply, State
from studyseal.adapters.wire.stored import CACHE_CONTROLS, LOGPROBS, SETTINGS
from studyseal.harness import release
from studyseal.harness.errors import InputError, RunStoppedError
from studyseal.harness.evidence import usage
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.receipts import Boot, Probe
from studyseal.harness.plugins.registry import KINDS, needs
from studyseal.harness.runner import boot, pace
from studyseal.harness.runner.backend import RunState, Workload, boot_request, has_system_prompt
from studyseal.harness.runner.pace import PROMPT_FAULTS, PacedServer, RateLimiter, failure_reason
from studyseal.harness.study.plan import RETRY
from studyseal.harness.verifiers.proof import Uncalibrated, calibration_of
from studyseal.harness.verifiers.reading import usage_of, was_cut
from studyseal.harness.verifiers.thinking import answer_and_reasoning
from studyseal.harness.verifiers.versions import NEWEST

MESSAGES = [{"role": "user", "content": "Reply with OK."}]
SYSTEM_MESSAGE = {"role": "system", "content": "Reply with OK, whatever is asked."}
SAMPLING = [name for name in SETTINGS if name != "max_tokens"]
# How a request is refused for what it holds. OpenRouter answers 404 when no upstream takes every field.
REFUSALS = ("not_sent", "http_400", "http_422", "http_501", "unknown_model")
# How vLLM says that a model has no chat template.
NO_CHAT_TEMPLATE = "must provide a chat template"
# An engine gets fewer tries than a provider, since it is under no one else's load.
ENGINE_ATTEMPTS = 2
NOTICES = {
    "logprobs": "gives no logprobs, so only text is compared",
    "prompt_cache_options": "has no switch for its cache",
    "stop": "takes no such stop strings, so its answers are ended at them when they are judged",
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


@dataclass
class Checkup:
    """What `doctor --live` learns of one model: its `problems`, and every request that was `sent` to it."""

    problems: list[str] = field(default_factory=list)
    sent: list[Exchange] = field(default_factory=list)


class PreflightServer(PacedServer):
    """Sends the first requests of the model `label`. It keeps each, and makes a failed one again.

    Only a hosted model is given the `run`, for its budget and its notices. `refused` names the fields that a
    checkup goes on without. `needs_stop` is whether some verifier relies on the server to apply `stop`.
    """

    def __init__(
        self,
        server: Server,
        label: str,
        checkup: Checkup | None = None,
        limiter: RateLimiter | None = None,
        run: RunState | None = None,
    ) -> None:
        super().__init__(server, limiter or RateLimiter(1, lambda _: None))
        self.label, self.checkup, self._run = label, checkup, run
        self.hosted = server if isinstance(server, Hosted) else None
        self.sent: list[Exchange] = checkup.sent if checkup else []
        self.refused: set[str] = set()
        self.needs_stop = False

    async def chat(self, request: Json, state: State, salt: str, intent: str) -> Exchange:
        request, sent_before = _without(request, self.refused), len(self.sent)

        async def once() -> Exchange:
            if self._run:
                self._run.budget.afford(self.label, usage.probe_estimate(json.dumps(request), request["max_tokens"]))
            # A cold request that failed may have filled the cache, so its retry needs another salt.
            fresh = f"{salt}-{len(self.sent)}" if state == "cold" and len(self.sent) > sent_before else salt
            exchange = await PacedServer.chat(self, request, state, fresh, intent)
            if exchange.fault != "not_sent":
                self.sent.append(exchange)
            if self._run:
                self._run.budget.spend_at_boot(self.label, exchange)
            return exchange

        def should_retry(reason: str, tries: int) -> bool:
            may_pass = RETRY.retries(reason) or reason in (*GARBLED, *PROMPT_FAULTS)
            if reason == "empty_reply" and "stop" in request:
                return False
            return may_pass and reason != "unreachable" and tries < (RETRY.attempts if self.hosted else ENGINE_ATTEMPTS)

        exchange = await pace.with_retries(once, should_retry)
        while self._run and self.hosted and (notice := self.hosted.switch_format(exchange)):
            self._run.say(f"{self.label} {notice}.")
            exchange = await pace.with_retries(once, should_retry)
        return exchange

    async def greet(self, request: Json) -> Exchange:
        """Sends a request whose reply is of no interest."""
        if not self.hosted:
            request = _without(request, ["min_tokens"])
            # An engine is stopped early, unless it may refuse the study's limit as too long for its context.
            if request["max_tokens"] < (self.reported.get("context") or math.inf):
                request["max_tokens"] = 2
        return await self.chat(request, "cold", secrets.token_hex(16), "greeting")

    def stop(self, error: Exception, refused: Iterable[str] = ()) -> None:
        """Stops a run. A checkup notes the problem instead, and goes on without the `refused` fields."""
        if self.checkup is None:
            raise error
        self.checkup.problems.append(str(error))
        self.refused.update(refused)

    def warn(self, failed: Exchange) -> None:
        """A checkup notes a failure that a run goes on after, since its episodes may fare better."""
        if self.checkup:
            self.stop(pace.stop_error(self.label, failed))

    def with_greetings(self, probes: dict[str, Probe], calibration: Sequence[Exchange] = ()) -> dict[str, Probe]:
        """The boot receipt's `probes`, with one more that holds all other requests."""
        parts = (calibration, *(probe.exchanges for probe in probes.values()))
        kept = {exchange.ordinal for part in parts for exchange in part}
        others = tuple(exchange for exchange in self.sent if exchange.ordinal not in kept)
        return probes | {"greeting": Probe(exchanges=others, observed={})}


async def boot_hosted(
    run: RunState,
    label: str,
    hosted: Hosted,
    asked: Json,
    limiter: RateLimiter,
    workload: Workload,
    checkup: Checkup | None = None,
) -> str:
    """Makes a provider's first requests, and returns the hash of their boot receipt. It is stored even if they fail."""
    journal, say = run.journal, run.say
    server = PreflightServer(hosted, label, checkup, limiter, run)
    server.needs_stop = any(
        "stop" in each.request and "stop" not in KINDS[each.kind].request_fields for each in workload.examples.values()
    )
    reported: Json = {}
    probes: dict[str, Probe] = {}
    exchanges: tuple[Exchange, ...] = ()
    try:
        reply, *_ = await try_settings(server, list(map(boot_request, workload.examples.values())))
        for name in filter(NOTICES.get, hosted.left_out):
            say(f"{label} {NOTICES[name]}.")
        names = {"model": reply.model, "served_by": reply.served_by}
        reported = names | await hosted.limits()
        _refuse_another_upstream(label, asked["upstream"], reply.served_by)
        boot.refuse_another_model(journal.ledger.first_used_boots.get(label), asked, reported)
        say(f"{label} answers as {', from '.join(filter(None, names.values())) or 'no named model'}.")
        if context := reported.get("context"):
            say(f"Ollama cuts what exceeds its context of {context} tokens, so episodes that may not fit will abstain.")
        probes = await _run_probes(server, workload, say)
        if request := workload.calibration_request:
            exchanges = await _calibrate(server, request, workload.longest_prompt)
    finally:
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
            probes=server.with_greetings(probes, exchanges),
            hosting=hosted.hosting(),
            usage=usage_of(server.sent),
        )
    if workload.prompts:
        _report_cache(journal.ledger.boots[stored], list(workload.prompts.values()), say)
    return stored


async def boot_server(
    label: str, adapter: str, serving: Serving, workload: Workload, say: Say, checkup: Checkup | None = None
) -> tuple[Boot, str | None]:
    """The same for any other model. Returns its boot receipt, not yet stored, and why nothing may run, if so."""
    server, examples = PreflightServer(serving.server, label, checkup), list(workload.examples.values())
    if not isinstance(serving.server, SilentServer):
        await try_settings(server, list(map(boot_request, examples)))
        probes = server.with_greetings(await _run_probes(server, workload, say))
    elif checkup:
        probes = await _run_probes(server, workload, say)
        await _try_own_prompts(server, examples)
    else:
        probes = await boot.run_probes(serving.server, workload, say)
    # In a run, an episode that starts engines of its own calibrates them itself.
    restarting = next((episode.request for episode in examples if checkup and needs(episode).boots), None)
    request = workload.calibration_request or restarting
    receipt = await boot.calibrated_boot(label, serving, request and _without(request, server.refused), probes)
    server.sent += receipt.exchanges
    refusal = boot.refusal(receipt, adapter, needs_cache=bool(workload.prompts or restarting))
    receipt = await boot.report_limits(receipt, serving.server, workload, say)
    server.sent += (sent for name in receipt.probes.keys() - probes.keys() for sent in receipt.probes[name].exchanges)
    return receipt, refusal


async def try_settings(server: PreflightServer, requests: Sequence[Json]) -> list[Reply]:
    """Tries each different set of the requests' settings once, and then the system role. Returns the replies."""
    tried = {_settings(request): request | {"messages": MESSAGES} for request in requests}
    replies = {key: reply for key, request in tried.items() if (reply := await _send_until_accepted(server, request))}
    for key, reply in replies.items() if server.checkup and server.hosted else ():
        if was_cut(reply, tried[key], NEWEST) and not answer_and_reasoning(reply, NEWEST)[0].strip():
            limit = f"`max_tokens: {tried[key]['max_tokens']}`"
            server.stop(InputError(f"{server.label} was still thinking at {limit}, when asked only for OK. Raise it."))
    if request := next((each for each in requests if has_system_prompt(each) and _settings(each) in replies), None):
        exchange = await server.greet(request | {"messages": [SYSTEM_MESSAGE, *MESSAGES]})
        # An error in a chat template is an HTTP 500 to llama.cpp.
        if failure_reason(exchange) in (*REFUSALS, "http_500"):
            advice = (
                "Agent episodes always send one, so they need another model or chat template. In other episodes, move "
                "the text of `system`, or of the data's system messages, into the prompt."
            )
            server.stop(refusal_error(server.label, "a system message", exchange, advice), ["system"])
        elif failure_reason(exchange):
            server.warn(exchange)
    return list(replies.values())


def _settings(request: Json) -> str:
    return json.dumps(request | {"messages": 0, "seed": 0}, sort_keys=True)


def _without(request: Json, fields: Collection[str]) -> Json:
    return {name: value for name, value in request.items() if name not in fields}


async def _send_until_accepted(server: PreflightServer, request: Json) -> Reply | None:
    """Leaves out optional fields that a provider refuses, until it replies. Any other refusal stops the run.

    An engine that fails without refusing anything gives None.
    """
    hosted = server.hosted
    while not isinstance(reply := wire.read(exchange := await server.greet(request)), Reply):
        request = _without(request, server.refused)
        if reply.reason == "empty_reply" and "stop" in request:
            # The settings were accepted, and the reply began with a stop string.
            request = _without(request, ["stop"])
            continue
        if not hosted and reply.reason not in (*REFUSALS, "context_overflow"):
            server.warn(exchange)
            return None
        if "endpoint" not in request and re.search(NO_CHAT_TEMPLATE, pace.server_message(exchange)):
            advice = "For a base model, set `endpoint: completions` in each block. Or use the model's instruct version."
            raise refusal_error(server.label, "a chat", exchange, advice)
        refused = [name for name in SAMPLING if name in request and _complains_of(exchange, name)]
        if hosted and not refused and (optional := _optional_suspect(hosted, request, exchange, server.needs_stop)):
            hosted.left_out[optional] = reply.reason
            continue
        refused = refused or await _find_refused(server, request, exchange)
        server.stop(_fields_refused(server.label, refused, exchange), refused)
        if hosted:
            # They may have been left out on a wrong guess.
            hosted.left_out.pop("logprobs", None)
    ignored = await hosted.ignored(_without(request, server.refused)) if hosted else []
    if hosted and "stop" in ignored and not server.needs_stop:
        hosted.left_out[ignored.pop(ignored.index("stop"))] = "not_sent"
    if ignored:
        problem = f"{server.label}: litellm would leave out `{ignored[0]}` of `extra_body`. Remove it."
        server.stop(RunStoppedError(problem), ignored[:1])
    return reply


def _optional_suspect(hosted: Hosted, request: Json, refusal: Exchange, needs_stop: bool) -> str | None:
    """The optional field to leave out next. Logprobs are tried even if the refusal does not name them."""
    is_optional = {"logprobs": "logprobs" in request, "stop": "stop" in request and not needs_stop}
    sent = [name for name in OPTIONAL if name not in hosted.left_out and is_optional.get(name, True)]
    guess = "logprobs" if "logprobs" in sent and failure_reason(refusal) in REFUSALS else None
    return next((name for name in sent if _complains_of(refusal, name)), guess)


async def _find_refused(server: PreflightServer, request: Json, refusal: Exchange) -> list[str]:
    """The fields without which a refused request passes. Raises if there are none."""
    sampled = [name for name in SAMPLING if name in request]
    extra = [name for name in request if name not in ("messages", "endpoint", *LOGPROBS, *SETTINGS)]
    named = [name for name in extra if _complains_of(refusal, name)]
    if failure_reason(refusal) in REFUSALS:
        for fields in filter(None, (named or extra, sampled)):
            if failure_reason(await server.greet(_without(request, fields))) is None:
                return fields
    if server.hosted and any(_complains_of(refusal, name) for name in CACHE_CONTROLS):
        raise _cache_controls_refused(server.label, refusal)
    raise pace.stop_error(server.label, refusal)


async def _run_probes(server: PreflightServer, workload: Workload, say: Say) -> dict[str, Probe]:
    # The agents' probe needs the system role too, and would blame the tools.
    if "system" in server.refused:
        return {}
    try:
        probes = await boot.run_probes(server, workload, say)
    except (RunStoppedError, InputError) as error:
        server.stop(error)
        return {}
    for episode in workload.examples.values() if server.checkup else ():
        if reason := KINDS[episode.kind].cannot_be_scored(probes, episode):
            server.stop(InputError(f"Every episode of the block {episode.block} would abstain, with {reason}."))
    return probes


async def _try_own_prompts(server: PreflightServer, examples: Sequence[Episode]) -> None:
    """Tries a program or a plug-in's backend with episodes' own requests, since it may know no others.

    A run does not, as its first episodes show the same. Once the probes have sent requests, their kinds are left out.
    """
    requests = (e.request for e in examples if e.request and not (server.sent and KINDS[e.kind].probes))
    for request in {(_settings(each), has_system_prompt(each)): each for each in requests}.values():
        if failure_reason(exchange := await server.chat(request, "cold", secrets.token_hex(16), "greeting")):
            server.warn(exchange)


async def _calibrate(server: PreflightServer, request: Json, longest_prompt: int) -> tuple[Exchange, ...]:
    """Calibrates a provider's cache. That costs money, so it ends at the first prompt longer than the study's."""
    prober = boot.CacheProber(server, request, WARM_REPEATS, "Reply with OK, and ignore the rest:")
    await prober.send(1, "warm-up")
    for words in PROBE_WORDS:
        if failure_reason(prober.exchanges[-1]) or await prober.measure(words) or words >= longest_prompt:
            break
    last = prober.exchanges[-1]
    # The same prompt has just passed cold.
    if last.intent == "warm" and failure_reason(last) in REFUSALS:
        raise _cache_controls_refused(server.label, last)
    if failure_reason(last) not in (None, *PROMPT_FAULTS, *TOO_LONG):
        raise pace.stop_error(server.label, last)
    return tuple(prober.exchanges)


def _complains_of(exchange: Exchange, field: str) -> bool:
    words = pace.server_message(exchange) if exchange.status != 200 else ""
    # Anthropic's, Gemini's and Bedrock's formats call `stop` "stop sequences".
    name = "stop(_?sequences?)?" if field == "stop" else re.escape(field).replace("_", "_?")
    return re.search(rf"(?<![a-z]){name}\b", words, re.IGNORECASE) is not None


def refusal_error(label: str, what: str, exchange: Exchange, advice: str) -> RunStoppedError:
    # litellm goes on to advise a setting of its own, which drops fields without a word.
    said = pace.server_message(exchange).partition(" To drop ")[0]
    return RunStoppedError(f"{label} refuses {what}: {said or failure_reason(exchange)}\n{advice}")


def _fields_refused(label: str, fields: Sequence[str], exchange: Exchange) -> RunStoppedError:
    advice = "Correct or remove that, in `extra_body` or the block."
    if fields[0] in SAMPLING:
        setting = ", ".join(f"{name}: null" for name in fields)
        advice = f"To run without that, add `sampling: {{{setting}}}` to the model. Each record then says so."
    return refusal_error(label, f"the study's {', '.join(fields)}", exchange, advice)


def _cache_controls_refused(label: str, exchange: Exchange) -> RunStoppedError:
    advice = "Check the model's `provider`. With `provider: compatible`, none are sent."
    return refusal_error(label, "its provider's cache controls", exchange, advice)


def _refuse_another_upstream(label: str, pinned: str | None, served_by: str | None) -> None:
    """Compares loosely: a pin is a slug, such as google-vertex/global, and a reply gives a name, such as Google."""
    if pinned and served_by:
        slug, name = (re.sub(r"[^a-z0-9]", "", text.lower()) for text in (pinned.partition("/")[0], served_by))
        if slug[:4] != name[:4] and not name.startswith(slug):
            raise RunStoppedError(f"{label} is pinned to {pinned}, but {served_by} answered. Correct `upstream`.")


def _report_cache(receipt: Boot, proving: Sequence[Episode], say: Say) -> None:
    cache = calibration_of(receipt)
    if isinstance(cache, Uncalibrated):
        say(f"{receipt.model}: {cache.evidence}. Outputs are still compared, but they prove nothing about the cache.")
        if cache.reason == "no_hit":
            say(f"Providers cache no prompt below a minimum, of 512 to 4,096 tokens. {boot.LONGER_PROMPTS}")
        return
    cold = (
        "a fresh cold misses" if cache.forces_cold else "cold cannot be forced, so replies are classed by their counts"
    )
    say(f"Calibrated: a repeat hits, {cold}, and hits come in steps of {cache.granularity} token(s).")
    lengths = {e.task_id: len(str(e.request["messages"]).encode()) // BYTES_PER_TOKEN_OF_PROSE for e in proving}
    short = sum(not cache.can_be_warm(length + cache.template_tokens) for length in lengths.values())
    say(f"About {short} of {len(lengths)} prompts are too short to be cached (under {cache.shortest_prompt} tokens).")
    if short:
        say(boot.LONGER_PROMPTS)
