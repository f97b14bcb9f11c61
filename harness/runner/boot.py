"""From an engine that answers to its boot receipt. This runs beside the engine, and writes nothing."""

from studyseal.adapters import registry
from studyseal.adapters.contract import Say, Server, Silent
from studyseal.adapters.serve import Serving
from studyseal.adapters.wire import Json, Observation
from studyseal.harness import release
from studyseal.harness.episodes.registry import KINDS
from studyseal.harness.evidence.canonical import canonical
from studyseal.harness.evidence.receipts import Boot, Probe
from studyseal.harness.observe import observe_after, observe_idle
from studyseal.harness.runner.calibrate import calibrate
from studyseal.harness.runner.workload import MOST_PROMPTS, Workload
from studyseal.harness.verifiers.proof import isolation
from studyseal.harness.verifiers.proof.calibration import ABOUT_THE_CACHE, Calibration, Uncalibrated, assess
from studyseal.harness.verifiers.proof.hosted import cache_of
from studyseal.harness.verifiers.reading import usable_replies
from studyseal.harness.verifiers.versions import NEWEST

ADVICE = {
    "route_error": "Check the study's settings against that message.",
    "replayed_reply": "Point `base_url` at the engine itself, not at a gateway that stores replies.",
}
# The journal fills these in when it stores the receipt.
UNCHAINED = {"run_id": "none", "plan_sha256": "", "previous_sha256": "", "written": ""}


async def examine(label: str, serving: Serving, request: Json | None, probes: dict[str, Probe]) -> Boot:
    """Calibrates with the settings of `request`, if there is one. A program has no cache to calibrate."""
    server, off = serving.server, serving.asked.get("prefix_caching") is False
    request = None if isinstance(server, Silent) else request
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
    elif problem := isolation.problem(boot.before, boot.before, boot.after, usable_replies(boot.exchanges, NEWEST)):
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
