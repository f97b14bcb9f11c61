"""A pilot's time, from receipts with planted clocks. Four tasks are planned and two are piloted."""

from datetime import UTC, datetime, timedelta

import pytest

from studyseal.adapters.wire import Observation
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.plan import write_plan
from studyseal.harness.evidence.receipts import Attempt, Boot, Start
from studyseal.harness.evidence.writer import Writer
from studyseal.harness.runner.budget import project_from_pilot
from studyseal.harness.study.plan import resolve
from studyseal.harness.study.schema import load_study
from tests.support import echoing, write_challenges

BOOT = {"model": "m", "harness": "", "asked": {}, "reported": {}, "machine": None, "exchanges": ()}


def projected_seconds(folder, events):
    """Each event is its second, and `boot`, or `start` or `end` with an episode's position and the boots it cites."""
    rows = [{"prompt": f"Say {n}", "expected": n} for n in range(4)]
    resolved, run = resolve(load_study(write_challenges(folder, echoing(folder), rows)), 2), RunFolder(folder / "run")
    (run / "logs").mkdir(parents=True)
    write_plan(run, resolved.plan)
    (run / "records.jsonl").touch()
    writer, boots = Writer(run, None, 0), []
    for second, what, *numbers in events:
        written = (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=second)).isoformat()
        chained = {"run_id": "r", "plan_sha256": "", "previous_sha256": "", "written": written}
        if what == "boot":
            boots.append(writer.append(Boot(**chained, **BOOT, before=Observation(), after=Observation())).sha256)
        elif what == "start":
            writer.append(Start(**chained, episode_id=resolved.plan.episodes[numbers[0]].episode_id, attempt=1))
        else:
            episode, cited = resolved.plan.episodes[numbers[0]], [boots[number] for number in numbers[1:]]
            fields = {"attempt": 1, "earlier_attempts": (), "boots": cited, "exchanges": (), "observed": {}}
            writer.append(Attempt(**chained, episode=episode, **fields))
    return project_from_pilot(run, resolved)["seconds"]


PILOTS = {
    "side by side": [(50, "boot"), (50, "start", 0), (50, "start", 1), (60, "end", 0, 0), (60, "end", 1, 0)],
    "an episode that restarts its engine": [(0, "start", 0), (9, "boot"), (9, "boot"), (10, "end", 0, 0, 1)],
    "another replica that boots meanwhile": [(0, "boot"), (0, "start", 0), (7, "boot"), (10, "end", 0, 0)],
    "resumed after a night": [(0, "boot"), (0, "start", 0), (9000, "boot"), (9000, "start", 0), (9010, "end", 0, 1)],
}


@pytest.mark.parametrize("pilot", PILOTS)
def test_only_the_time_in_which_attempts_ran_is_scaled(tmp_path, pilot):
    assert projected_seconds(tmp_path, PILOTS[pilot]) == 20
