"""From a server that answers to its boot receipt. This runs beside the server, and writes nothing.

Most of it is calibration: requests that show how the server's prefix cache behaves. verifiers/proof.py judges them.
"""

import secrets

from studyseal.adapters import wire
from studyseal.adapters.contract import ADAPTERS, Say, Server, SilentServer
from studyseal.adapters.serve import Serving
from studyseal.adapters.wire import Exchange, Json, Observation, Reply
from studyseal.harness import release
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.canonical import canonical
from studyseal.harness.evidence.receipts import Boot, Probe
from studyseal.harness.plugins.kind import observe_after, observe_idle
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.runner.backend import MOST_PROMPTS, Workload
from studyseal.harness.runner.plugin_checks import probe_checked
from studyseal.harness.verifiers import proof
from studyseal.harness.verifiers.identity import differences
from studyseal.harness.verifiers.proof import ABOUT_THE_CACHE, Calibration, Uncalibrated, assess_engine, calibration_of
from studyseal.harness.verifiers.reading import usable_replies
from studyseal.harness.verifiers.versions import NEWEST

# The lengths of calibration prompts, which are tried until one hits. The last is over twice a hybrid model's block.
PROBE_WORDS = (160, 640, 3584)
ADVICE = {
    "route_error": "Check the study's settings against that message.",
    "replayed_reply": "Point `base_url` at the engine itself, not at a gateway that stores replies.",
}
LONGER_PROMPTS = "For longer prompts, set `prompts: long` (about 1,200 tokens each) or `prompts: very-long` (5,000)."
# The journal fills these in when it stores the receipt.
UNCHAINED = {"run_id": "none", "plan_sha256": "", "previous_sha256": "", "written": ""}


async def calibrated_boot(label: str, serving: Serving, request: Json | None, probes: dict[str, Probe]) -> Boot:
    """The boot receipt, after calibrating with the settings of `request`, if any. A program has no cache."""
    server, off = serving.server, serving.asked.get("prefix_caching") is False
    request = None if isinstance(server, SilentServer) else request
    before = await (observe_idle(server) if request else server.observe())
    exchanges = await _calibrate(server, request, off=off) if request else ()
    if serving.engine:
        serving.engine.raise_if_ended()
    failed = isinstance(assess_engine(exchanges, off=off), Uncalibrated)
    after = await (server.observe() if failed else observe_after(server, before, usable_replies(exchanges, NEWEST)))
    found = {"exchanges": exchanges, "before": before, "after": after, "probes": probes}
    return uncalibrated_boot(label, serving).model_copy(update=found)


def uncalibrated_boot(label: str, serving: Serving) -> Boot:
    return Boot(
        **UNCHAINED,
        model=label,
        harness=release.revision(),
        asked=serving.asked,
        reported=serving.server.reported,
        machine=serving.machine,
        exchanges=(),
        before=Observation(),
        after=Observation(),
    )


async def _calibrate(server: Server, request: Json, *, off: bool) -> tuple[Exchange, ...]:
    """Sends ever longer prompts until a repeat hits the cache. One that should be `off` gets a single long prompt.

    `request` is one of the plan's, so that settings which the server refuses fail here.
    """
    prober = CacheProber(server, request | {"max_tokens": 2})
    # The first request since boot can differ from all later ones, so no episode gets it.
    warm_up = await prober.send(1, "warm-up")
    room = (server.reported.get("context") or 4096) - ((warm_up and warm_up.prompt_tokens) or 0) - 16
    for words in sorted({max(min(words, room), 1) for words in (PROBE_WORDS[1:2] if off else PROBE_WORDS)}):
        if prober.has_failed() or await prober.measure(words):
            break
    return tuple(prober.exchanges)


class CacheProber:
    """Sends calibration requests, and keeps their `exchanges`. A warm one is sent up to `repeats` times.

    A prompt begins with `opening`, and each word after that is one token in any common vocabulary.
    """

    def __init__(self, server: Server, request: Json, repeats: int = 1, opening: str = "a") -> None:
        self.exchanges: list[Exchange] = []
        self._server, self._repeats, self._opening = server, repeats, opening
        self._request = {key: value for key, value in request.items() if key not in ("min_tokens", "stop")}
        self._salt = ""

    async def send(self, words: int, intent: str) -> Reply | None:
        if intent != "warm":
            self._salt = secrets.token_hex(16)
        text = "a" if intent == "warm-up" else self._opening + " a" * (words - 1)
        request = self._request | {"messages": [{"role": "user", "content": text}]}
        exchange = await self._server.chat(request, "warm" if intent == "warm" else "cold", self._salt, intent)
        self.exchanges.append(exchange)
        reply = wire.read(exchange)
        return reply if isinstance(reply, Reply) else None

    async def _cold_then_warm(self, words: int) -> Reply | None:
        reply = await self.send(words, "cold")
        for _ in range(self._repeats):
            reply = reply and await self.send(words, "warm")
            if reply is None or proof.mostly_cached(reply):
                break
        return reply

    async def measure(self, words: int) -> bool:
        """Whether a probe of this length hits. If so, the steps in which hits come are measured too."""
        reply = await self._cold_then_warm(words)
        if reply is None or not proof.mostly_cached(reply):
            return False
        # A prompt exactly as long as that hit falls one block short of it, and one token more regains it.
        edge = max(words - ((reply.prompt_tokens or 0) - (reply.cached_tokens or 0)), 1)
        if await self._cold_then_warm(edge) and await self._cold_then_warm(edge + 1):
            await self.send(edge + 1, "cold")
        return True

    def has_failed(self) -> bool:
        """Whether calibration has failed for good. Having no hit yet is no failure, since a longer prompt may hit."""
        result = assess_engine(self.exchanges)
        return isinstance(result, Uncalibrated) and result.reason != "no_hit"


async def run_probes(server: Server, workload: Workload, say: Say) -> dict[str, Probe]:
    """Runs each of the kinds' own checks once, such as the sandbox's self-test. Returns their results by name."""
    examples, found = workload.examples.values(), {}
    for kind in dict.fromkeys(episode.kind for episode in examples):
        for name in KINDS[kind].probes:
            if name not in found:
                episodes = [episode for episode in examples if name in KINDS[episode.kind].probes]
                found[name] = await probe_checked(kind, name, server, episodes, say)
    return found


def refusal(boot: Boot, adapter: str, *, needs_cache: bool) -> str | None:
    """Why no episode may run under this boot, if so. It is for the user, so it quotes a server's error whole."""
    cache = calibration_of(
        boot.model_copy(update={"exchanges": tuple(exchange.whole() for exchange in boot.exchanges)})
    )
    if not boot.exchanges or isinstance(cache, Calibration) or (cache.reason in ABOUT_THE_CACHE and not needs_cache):
        return None
    advice = {**ADVICE, **ADAPTERS[adapter].advice}
    return f"{boot.model} failed calibration: {cache.evidence}.\n{advice[cache.reason]}"


def episodes_at_once(boot: Boot, concurrency: int) -> int:
    """No more than the server has slots, since conversations would otherwise evict each other's cache."""
    return min(concurrency, boot.reported.get("slots") or concurrency)


def refuse_another_model(earlier: Boot | None, asked: Json, reported: Json, machine: Json | None = None) -> None:
    """Raises if a boot serves another model or engine than the `earlier` one did under the same label."""
    if earlier and (changed := differences(earlier, asked, reported, machine)):
        raise InputError(
            f"{earlier.model} is not what this run's earlier episodes used (it differs in: {', '.join(changed)}), and "
            "the two would be pooled. Restore it to resume, or choose another --out."
        )


async def report_limits(boot: Boot, server: Server, workload: Workload, say: Say) -> Boot:
    """Tells the user up front what will keep episodes from being proven. Returns the receipt with any test of that."""
    if workload.batch > (boot.reported.get("slots") or workload.batch):
        say(f"The server has too few slots for a batch of {workload.batch}. Start it with --parallel {workload.batch}.")
    if not isinstance(cache := calibration_of(boot), Calibration):
        return boot
    hits = f"a repeat hits, a fresh cold misses, and hits come in steps of {cache.granularity} token(s)"
    say(f"Calibrated: {'prefix caching is off, and a repeat misses' if cache.off else hits}.")
    if boot.after.counters is None:
        say("The server has no counters, so records will say that other traffic was not ruled out.")
    elif problem := proof.isolation_problem(
        boot.before, boot.before, boot.after, usable_replies(boot.exchanges, NEWEST)
    ):
        say(f"The server's counters do not match our requests ({problem}). While that lasts, episodes are unproven.")
    if workload.prompts and not cache.off:
        await _report_lengths(server, workload, cache, say)
        for kind in dict.fromkeys(episode.kind for episode in workload.prompts.values()):
            episodes = [episode for episode in workload.prompts.values() if episode.kind == kind]
            if sent := await KINDS[kind].foresee(server, cache, episodes, say):
                boot = boot.model_copy(
                    update={"probes": boot.probes | {kind: Probe(exchanges=tuple(sent), observed={})}}
                )
    return boot


async def _report_lengths(server: Server, workload: Workload, cache: Calibration, say: Say) -> None:
    episodes = workload.prompts.values()
    requests = {canonical([e.task_id, e.request["messages"], e.request["max_tokens"]]): e.request for e in episodes}
    short, long, context = 0, 0, server.reported.get("context") or float("inf")
    for number, request in enumerate(requests.values()):
        if number and _is_far_from_limits(request, cache, context):
            continue
        length = await server.count_tokens(request)
        if length is None:
            say(f"The server will not count tokens. Prompts under {cache.shortest_prompt} are too short to be cached.")
            return
        short += not cache.can_be_warm(length)
        long += length + request["max_tokens"] > context
    prompts = f"the first {len(requests)} prompts" if len(episodes) == MOST_PROMPTS else f"{len(requests)} prompts"
    consequence = f" They still run, but prove nothing about the cache. {LONGER_PROMPTS}" if short else ""
    say(f"{short} of {prompts} are too short to be cached (under {cache.shortest_prompt} tokens).{consequence}")
    if long:
        say(f"{long} of {prompts} leave no room for max_tokens in the context, and may fail or be cut.")


def _is_far_from_limits(request: Json, cache: Calibration, context: float) -> bool:
    """Whether a prompt plainly can be cached and fits the context, so that the server need not count its tokens.

    A token holds at least a byte, and common tokenizers never join two words in one. Each bound is doubled for safety.
    """
    words = sum(sum(map(str.isalpha, message["content"].split())) for message in request["messages"])
    most_tokens = 2 * (len(canonical(request)) + cache.template_tokens) + request["max_tokens"]
    return words >= 2 * cache.shortest_prompt and bool(most_tokens <= context)
