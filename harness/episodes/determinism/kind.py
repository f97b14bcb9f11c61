"""The determinism kind's entry in the registry."""

from studyseal.adapters.wire import Hosting, Json, Observation
from studyseal.harness import estimate
from studyseal.harness.episodes.determinism.block import DeterminismBlock
from studyseal.harness.episodes.determinism.collect import collect, collect_across_boots
from studyseal.harness.episodes.kind import Kind, Needs
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.usage import Usage
from studyseal.harness.verifiers.determinism.design import Design
from studyseal.harness.verifiers.determinism.prompts import HEAD_START_TOKENS

# Such a provider needs the most requests, since each run of warm ones must be primed.
_PRIMED = Hosting(provider="", cold="uncached", omits_zero=False, left_out={}, price=None)
TURN_TOKENS = 32


def _estimate(episode: Episode) -> Usage:
    design, request = Design.model_validate(episode.design), episode.request
    usage = estimate.repeated(request, sum(map(len, design.waves(Observation(), _PRIMED))))
    return usage + Usage(input_tokens=usage.requests * _growth(episode) * (design.warm == "turn"))


def _growth(episode: Episode) -> int:
    """The most tokens by which a request of the episode, with its reply, outgrows the planned one."""
    if follow_up := episode.design["follow_up"]:
        return int(episode.request["max_tokens"]) + len(follow_up.encode()) + TURN_TOKENS
    return HEAD_START_TOKENS * int(episode.design["contrast"] == "load")


def _largest_request(episode: Episode) -> Json:
    return episode.request | {"max_tokens": episode.request["max_tokens"] + _growth(episode)}


def _described(episode: Episode) -> str:
    design = episode.design
    if design["contrast"] == "repeat":
        return str(design["title"])
    chain = {"load": ("alone", "batched"), "boot": ("first", "cold", "cold")}.get(design["contrast"])
    return f"{design['title']}: {design['chains']} x ({', '.join(chain or design['sequence'])})"


DETERMINISM = Kind(
    block=DeterminismBlock,
    collect=collect,
    collect_across_boots=collect_across_boots,
    views=("models", "paired_bound", "effect_bound", "determinism_episodes", "boots"),
    setting_tables=("engine_settings",),
    proves_cache=lambda episode: episode.design["contrast"] != "repeat" or episode.design["state"] is not None,
    needs=lambda episode: Needs(True, episode.design["batch"], episode.design["contrast"] == "boot"),
    largest_request=_largest_request,
    estimate=_estimate,
    described=_described,
)
