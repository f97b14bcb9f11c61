"""JOINED:
Keeps one label for one model, across restarts, resumes and replicas.

Sends the requests that show how a server's prefix cache behaves. They are judged in proof/.

From an engine that answers to its boot receipt. This runs beside the engine, and writes nothing.
"""

import secrets

from studyseal.adapters import registry, wire
from studyseal.adapters.contract import Say, Server, SilentServer
from studyseal.adapters.serve import Serving
from studyseal.adapters.wire import Exchange, Json, Observation, Reply
from studyseal.harness import release
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.canonical import canonical
from studyseal.harness.evidence.receipts import Boot, Probe
from studyseal.harness.plugins.kind import observe_after, observe_idle
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.runner.backend import MOST_PROMPTS, Workload
from studyseal.harness.verifiers import proof
from studyseal.harness.verifiers.proof import (
    ABOUT_THE_CACHE,
    Calibration,
    Uncalibrated,
    assess,
    cache_of,
    mostly_cached,
)
from studyseal.harness.verifiers.reading import usable_replies
from studyseal.harness.verifiers.versions import NEWEST

# A run may move to another machine or path, but not to other weights or another engine.
MAY_CHANGE = ("executable", "arguments", "system_info", "sdk")


def refuse_another_model(earlier: Boot | None, asked: Json, reported: Json) -> None:
    if earlier is None:
        return
    was, now = _identity(earlier.asked, earlier.reported), _identity(asked, reported)
    if changed := sorted(key for key in was | now if was.get(key) != now.get(key)):
        raise InputError(
            f"{earlier.model} is not what this run's earlier episodes used (it differs in: {', '.join(changed)}), and "
            "the two would be pooled. Restore it to resume, or choose another --out."
        )


def _identity(asked: Json, reported: Json) -> Json:
    sides = {"asked": asked, "reported": reported}
    return {f"{side}.{key}": facts[key] for side, facts in sides.items() for key in facts if key not in MAY_CHANGE}


# Longer probes are tried until one hits. The last is more than twice a hybrid model's block.
PROBE_WORDS = (160, 640, 3584)
# Each is clear of a provider's minimum: 512, 1,024, 2,048 or 4,096 tokens.
HOSTED_PROBE_WORDS = (160, 768, 1536, 3072, 5120)
# A provider may write its cache on the first warm request, or hit only on the third.
HOSTED_REPEATS = 3


class Prober:
    """A long probe begins with `opening`, and each word after that is one token in any common vocabulary."""

    def __init__(self, server: Server, request: Json, repeats: int = 1, opening: str = "a") -> None:
        self.exchanges: list[Exchange] = []
        self._server, self._repeats, self._opening = server, repeats, opening
        self._request = {key: value for key, value in request.items() if key != "min_tokens"}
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

    async def repeat(self, words: int) -> Reply | None:
        reply = await self.send(words, "cold")
        for _ in range(self._repeats):
            reply = reply and await self.send(words, "warm")
            if reply is None or mostly_cached(reply):
                break
        return reply

    async def measure(self, words: int) -> bool:
        """Whether a probe of this length hits. If so, the steps in which hits come are measured too."""
        reply = await self.repeat(words)
        if reply is None or not mostly_cached(reply):
            return False
        # A prompt exactly as long as that hit falls one block short of it, and one token more regains it.
        edge = max(words - ((reply.prompt_tokens or 0) - (reply.cached_tokens or 0)), 1)
        if await self.repeat(edge) and await self.repeat(edge + 1):
            await self.send(edge + 1, "cold")
        return True

    def has_failed(self) -> bool:
        """No hit so far is not yet a failure, since the next probe is longer."""
        result = assess(self.exchanges)
        return isinstance(result, Uncalibrated) and result.reason != "no_hit"


async def calibrate(server: Server, request: Json, *, off: bool) -> tuple[Exchange, ...]:
    """`request` is one of the plan's, so that settings which a server refuses fail here.

    A cache that should be `off` is shown a probe that is longer than any usual block.
    """
    prober = Prober(server, request | {"max_tokens": 2})
    # The first request since boot can differ from all later ones, so no episode gets it.
    warm_up = await prober.send(1, "warm-up")
    room = (server.reported.get("context") or 4096) - ((warm_up and warm_up.prompt_tokens) or 0) - 16
    for words in sorted({max(min(words, room), 1) for words in (PROBE_WORDS[1:2] if off else PROBE_WORDS)}):
        if prober.has_failed() or await prober.measure(words):
            break
    return tuple(prober.exchanges)


async def calibrate_hosted(server: Server, request: Json, longest_prompt: int) -> tuple[Exchange, ...]:
    """Probes cost money, so they stop at the first that is longer than any prompt of the study."""
    prober = Prober(server, request, HOSTED_REPEATS, "Reply with OK, and ignore the rest:")
    await prober.send(1, "warm-up")
    for words in HOSTED_PROBE_WORDS:
        failed = not isinstance(wire.read(prober.exchanges[-1]), Reply)
        if failed or await prober.measure(words) or words >= longest_prompt:
            break
    return tuple(prober.exchanges)


ADVICE = {
    "route_error": "Check the study's settings against that message.",
    "replayed_reply": "Point `base_url` at the engine itself, not at a gateway that stores replies.",
}
# The journal fills these in when it stores the receipt.
UNCHAINED = {"run_id": "none", "plan_sha256": "", "previous_sha256": "", "written": ""}


async def examine(label: str, serving: Serving, request: Json | None, probes: dict[str, Probe]) -> Boot:
    """Calibrates with the settings of `request`, if there is one. A program has no cache to calibrate."""
    server, off = serving.server, serving.asked.get("prefix_caching") is False
    request = None if isinstance(server, SilentServer) else request
    before = await (observe_idle(server) if request else server.observe())
    exchanges = await calibrate(server, request, off=off) if request else ()
    if serving.engine:
        serving.engine.raise_if_ended()
    failed = isinstance(assess(exchanges, off=off), Uncalibrated)
    after = await (server.observe() if failed else observe_after(server, before, usable_replies(exchanges, NEWEST)))
    found = {"exchanges": exchanges, "before": before, "after": after, "probes": probes}
    return unexamined(label, serving).model_copy(update=found)


def unexamined(label: str, serving: Serving) -> Boot:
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


def refusal(boot: Boot, adapter: str, *, needs_cache: bool) -> str | None:
    """Why no episode may run under this boot. It is for the user, so it quotes a server's error whole."""
    cache = cache_of(boot.model_copy(update={"exchanges": tuple(exchange.whole() for exchange in boot.exchanges)}))
    if not boot.exchanges or isinstance(cache, Calibration) or (cache.reason in ABOUT_THE_CACHE and not needs_cache):
        return None
    advice = ADVICE | registry.adapter(adapter).ADVICE
    return f"{boot.model} failed calibration: {cache.evidence}.\n{advice[cache.reason]}"


def room_at(boot: Boot, concurrency: int) -> int:
    """More conversations than llama.cpp has slots would evict each other's cache at every turn."""
    return min(concurrency, boot.reported.get("slots") or concurrency)


async def run_probes(server: Server, workload: Workload, say: Say) -> dict[str, Probe]:
    examples = workload.examples.values()
    wanted = {name: probe for episode in examples for name, probe in KINDS[episode.kind].probes.items()}
    return {
        name: await probe(server, [episode for episode in examples if name in KINDS[episode.kind].probes], say)
        for name, probe in wanted.items()
    }


async def report(boot: Boot, server: Server, workload: Workload, say: Say) -> None:
    """Tells the user up front what will keep episodes from being proven."""
    if workload.batch > (boot.reported.get("slots") or workload.batch):
        say(f"The server has too few slots for a batch of {workload.batch}. Start it with --parallel {workload.batch}.")
    if not isinstance(cache := cache_of(boot), Calibration):
        return
    hits = f"a repeat hits, a fresh cold misses, and hits come in steps of {cache.granularity} token(s)"
    say(f"Calibrated: {'prefix caching is off, and a repeat misses' if cache.off else hits}.")
    if boot.after.counters is None:
        say("The server has no counters, so records will say that other traffic was not ruled out.")
    elif problem := proof.problem(boot.before, boot.before, boot.after, usable_replies(boot.exchanges, NEWEST)):
        say(f"The server's counters do not match our requests ({problem}). While that lasts, episodes are unproven.")
    if workload.prompts and not cache.off:
        await _report_lengths(server, workload, cache, say)


async def _report_lengths(server: Server, workload: Workload, cache: Calibration, say: Say) -> None:
    episodes = workload.prompts.values()
    requests = {canonical([e.task_id, e.request["messages"], e.request["max_tokens"]]): e.request for e in episodes}
    short = long = 0
    for request in requests.values():
        length = await server.count_tokens(request)
        if length is None:
            say(f"The server will not count tokens. Prompts under {cache.shortest_prompt} are too short to be cached.")
            return
        short += not cache.can_be_warm(length)
        long += length + request["max_tokens"] > (server.reported.get("context") or float("inf"))
    prompts = f"{'the first ' * (len(episodes) == MOST_PROMPTS)}{len(requests)} prompts"
    consequence = " They still run, but prove nothing about the cache." if short else ""
    say(f"{short} of {prompts} are too short to be cached (under {cache.shortest_prompt} tokens).{consequence}")
    if long:
        say(f"{long} of {prompts} leave no room for max_tokens in the context, and may fail or be cut.")
