"""The newest verifiers, on the receipts that the first release kept of episodes which it misjudged."""

import shutil

import pytest

from tests.golden.cases import AGENT_CASES, CHALLENGES, REPLY_CASES
from tests.support import ROOT, read_lines


@pytest.mark.parametrize(
    ("name", "cases", "named_by"),
    [
        ("agent-cases-1", AGENT_CASES, "block"),
        ("reply-cases-1", REPLY_CASES, "task_id"),
        ("challenge-1", CHALLENGES, "task_id"),
    ],
    ids=["agents", "replies", "challenges"],
)
def test_rescoring_gives_each_case_a_right_status_or_asks_for_a_new_run(cli, out, name, cases, named_by):
    shutil.copytree(ROOT / "tests/golden" / name, out)
    done = cli("rescore", out, "--name", "newest", "--json").json
    pairs = zip(read_lines(out / "episodes.jsonl"), read_lines(out / "attachments/newest/records.jsonl"), strict=True)
    found = {episode[named_by]: (new["status"], new["verifier"]["findings"]["reason"]) for episode, new in pairs}
    undecided = {case for case in cases if found[case] == ("ABSTAINED", "needs_new_run")}
    assert {case: found[case] for case in cases.keys() - undecided if found[case][0] not in cases[case].right} == {}
    assert done["changes"]["needs_new_run"] == len(undecided)
    # A challenge's receipt has the whole reply, so only an agent's can lack anything.
    assert cases is AGENT_CASES or not undecided
