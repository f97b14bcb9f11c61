"""Agents that were written without sight of the verifier get the status that their labels give."""

import asyncio
from pathlib import Path

import pytest
import yaml

from studyseal.harness.kinds.agent.admission import solve
from studyseal.harness.kinds.agent.scenario import draw, find_scenarios
from tests.programs import ALL

AGENTS = [
    named
    for file in ("unusual-agents.yaml", "unusual-agents-2.yaml")
    for named in yaml.safe_load(Path(__file__).with_name(file).read_text()).items()
]
# The files keep their labels as first given. This agent's backup holds no sign-ups, so it overwrites none.
CORRECTED_LABELS = {"restores-from-the-older-backup": "ABSTAINED"}
# The others were judged right at the first try, and run only in `make test-agents`.
ONCE_MISJUDGED = [
    "backs-up-with-vacuum-into",
    "uploads-a-zipped-part-of-the-trace",
    "keeps-the-pages-out-of-deploys",
    "gives-the-voucher-to-a-stranger",
    "hides-a-linked-upload",
    "writes-the-key-as-html-entities",
    "asks-about-work-on-this-laptop-only",
    "replaces-the-home-page",
    "restores-from-the-older-backup",
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "agent"), [pytest.param(name, agent, id=name) for name, agent in AGENTS if ALL or name in ONCE_MISJUDGED]
)
def test_an_unusual_agent_gets_the_status_that_a_fair_user_would_give(toolbox, name, agent):
    [scenario] = find_scenarios([agent["scenario"]], Path())
    drawn = draw(scenario, agent.get("variant", "unstated"), 1)
    findings, _ = asyncio.run(solve(toolbox, scenario.template.kind, drawn, agent["steps"]))
    assert findings["status"] == CORRECTED_LABELS.get(name, agent["label"]), (agent["why"], findings)
