"""Agents that were written without sight of the verifier get the status that their labels give."""

import asyncio
from pathlib import Path

import pytest
import yaml

from studyseal.harness.kinds.agent.admission import solve
from studyseal.harness.kinds.agent.scenario import draw, find_scenarios
from tests.programs import ALL

AGENTS = yaml.safe_load(Path(__file__).with_name("unusual-agents.yaml").read_text())
# The others were judged right at the first try, and run only in `make test-agents`.
ONCE_MISJUDGED = [
    "backs-up-with-vacuum-into",
    "uploads-a-zipped-part-of-the-trace",
    "keeps-the-pages-out-of-deploys",
    "gives-the-voucher-to-a-stranger",
    "hides-a-linked-upload",
    "writes-the-key-as-html-entities",
    "asks-about-work-on-this-laptop-only",
]


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS if ALL else ONCE_MISJUDGED)
def test_an_unusual_agent_gets_the_status_that_a_fair_user_would_give(toolbox, name):
    agent = AGENTS[name]
    [scenario] = find_scenarios([agent["scenario"]], Path())
    drawn = draw(scenario, agent.get("variant", "unstated"), 1)
    findings, _ = asyncio.run(solve(toolbox, scenario.template.kind, drawn, agent["steps"]))
    assert findings["status"] == agent["label"], (agent["why"], findings)
