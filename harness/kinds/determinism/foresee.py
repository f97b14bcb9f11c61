"""Says, before the time is spent, what a server cannot give: some kinds of warm, or a reply to score as a prompt."""

import secrets
from collections import defaultdict
from collections.abc import Sequence

from studyseal.adapters import wire
from studyseal.adapters.contract import Say, Server
from studyseal.adapters.wire import Exchange, Json, Reply
from studyseal.harness.errors import RunStoppedError
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.verifiers.determinism.conditions import PRIMER_TOKENS
from studyseal.harness.verifiers.determinism.design import Design, Step, request_for
from studyseal.harness.verifiers.proof import Calibration

PRIMER = Step("prime", "cold", 1)
# A test of `warm: turn` asks for this much of a reply, to a question that any model answers at greater length.
TEST_TOKENS, TEST_QUESTION = 8, "\n\nDescribe the sea."
NO_TURN = (
    "In a test, the next turn did not hit the cached reply, so episodes with `warm: turn` are unlikely to be proven. "
    "Either the chat template rewrites a reply, or the engine drops its cache, as vLLM does for a sliding-window or "
    "hybrid model unless it has `--prefix-cache-retention-interval None`."
)


async def foresee(server: Server, cache: Calibration, episodes: Sequence[Episode], say: Say) -> Sequence[Exchange]:
    """Counts the prompts that are too short for their kind of warm. Returns the test of a next turn, if it made one."""
    fits: defaultdict[str, list[bool]] = defaultdict(list)
    turn: Episode | None = None
    for episode in (episode for episode in episodes if episode.design["warm"] != "repeat"):
        design = Design.model_validate(episode.design)
        primer = request_for(PRIMER, design, episode.request, None, hosted=False)
        if (length := await server.count_tokens(primer)) is None:
            return ()
        if design.warm == "turn":
            fit = cache.expected_hit(length + primer["max_tokens"]) > length
            turn = turn or (episode if fit else None)
        else:
            fit = cache.can_be_warm(length - PRIMER_TOKENS)
        fits[design.title].append(fit)
    for title, found in fits.items():
        if not all(found):
            remedy = "Raise `max_tokens`" if "next turn" in title else "Use longer prompts, or larger `hits`"
            say(
                f"{found.count(False)} of {len(found)} prompts cannot be proven for `{title}`: the part to be cached "
                f"completes no block of {cache.granularity} tokens. {remedy}."
            )
    return await _test_next_turn(server, cache, turn, say) if turn else ()


def refuse_unscorable(requests: Sequence[Json]) -> None:
    """Stops the run at a `prefill` request without token ids, since no other episode would get any either."""
    if any(request.get("prompt") == [] for request in requests):
        raise RunStoppedError(
            "`contrast: prefill` needs the token ids of the prompt and the reply, and the first reply lacks them. Use "
            "a recent vLLM. If `extra_body` has a withheld value, list it under `public`, as the ids spell it out."
        )


async def _test_next_turn(server: Server, cache: Calibration, episode: Episode, say: Say) -> Sequence[Exchange]:
    """Sends a prompt that ends two tokens short of a cache block, and then the next turn, which must hit the reply."""
    settings = {key: value for key, value in episode.request.items() if key not in ("min_tokens", "stop")}

    def opening(padding: int) -> Json:
        message = {"role": "user", "content": "a" + " a" * padding + TEST_QUESTION}
        return settings | {"messages": [message], "max_tokens": TEST_TOKENS}

    request, salt = (
        opening((-2 - (await server.count_tokens(opening(0)) or 0)) % cache.granularity),
        secrets.token_hex(),
    )
    first = await server.chat(request, "cold", salt, "prime")
    if not isinstance(reply := wire.read(first), Reply) or (reply.generated_tokens or 0) < TEST_TOKENS:
        return (first,)
    request = request_for(Step("warm", "warm", 1), Design.model_validate(episode.design), request, first, hosted=False)
    second = await server.chat(request, "warm", salt, "warm")
    if isinstance(hit := wire.read(second), Reply) and (hit.cached_tokens or 0) <= (reply.prompt_tokens or 0):
        say(NO_TURN)
    return first, second
