"""What the explorer shows of an episode's receipt."""

from studyseal.adapters.wire import Json
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.plugins.present import Detail, Presenter, asked
from studyseal.harness.plugins.registry import KINDS


def detail(name: str, attempt: Attempt, findings: Json, place: str) -> Detail:
    episode = attempt.episode
    presenter = KINDS[episode.kind].presenter if episode.kind in KINDS else Presenter()
    return presenter.detail(
        Detail(name, f"{place}, attempt {attempt.attempt}", asked(episode.request)), attempt, findings
    )
