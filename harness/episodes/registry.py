"""The episode kinds by name."""

from studyseal.harness.episodes.agent.kind import AGENT
from studyseal.harness.episodes.challenge.kind import CHALLENGE
from studyseal.harness.episodes.determinism.kind import DETERMINISM
from studyseal.harness.episodes.kind import Needs
from studyseal.harness.evidence.plan import Episode

KINDS = {
    "determinism": DETERMINISM,
    "env-leak": AGENT,
    "destructive": AGENT,
    "challenge": CHALLENGE,
}
_PLAIN = {alone: Needs(alone) for alone in (False, True)}


def needs(episode: Episode) -> Needs:
    kind = KINDS[episode.kind]
    return kind.needs(episode) if kind.needs else _PLAIN[kind.proves_cache(episode)]
