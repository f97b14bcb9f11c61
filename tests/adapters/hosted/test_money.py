import json
from collections import Counter

import pytest
import yaml

from tests.support import (
    prompt,
    receipt_lines,
    records,
    reseal,
    stored_exchanges,
    table,
    write_receipts,
    write_study,
)

PRICE = {"input": 100, "output": 1000, "cached_input": 10, "cache_write": 125}
PROMPTS = [prompt(f"p{n}", words=200) for n in range(12)]


def spent(run):
    return sum(float(row["cost"]) for row in table(run, "spend"))


def test_the_table_is_the_providers_own_counts_at_the_price_and_plan_is_above_it(provider, run_study, cli, out):
    server, bill = provider("anthropic", price=PRICE), []
    rates = {
        "input_tokens": 100,
        "output_tokens": 1000,
        "cache_read_input_tokens": 10,
        "cache_creation_input_tokens": 125,
    }
    server.edit = lambda reply, seen: bill.append(sum(rates[key] * n for key, n in reply["usage"].items()) / 1e6)
    server.fault = lambda seen: {3: "http_500", 9: "filtered"}.get(len(server.episode_requests()))
    result = run_study(server.entry, PROMPTS, concurrency=1)
    assert (spent(out), f"Its requests cost ${sum(bill):.4f}" in result.out) == (pytest.approx(sum(bill)), True)
    assert sum(int(row["requests"]) for row in table(out, "spend")) == len(server.seen)
    [estimate] = cli("plan", "study.yaml", "--json").json["estimates"]
    episodes = float(table(out, "spend")[1]["cost"])
    assert (episodes < estimate["cost"] < 5 * episodes, estimate["requests"]) == (True, 72)
    assert str(estimate["cost"]) in cli("plan", "study.yaml").out


@pytest.mark.slow
def test_max_cost_stops_a_balanced_run_that_resumes_when_it_is_raised(provider, cli, tmp_path, out):
    servers = [provider(label=label, price=PRICE) for label in ("one", "two")]
    study = write_study(tmp_path, servers[0].entry, PROMPTS, max_cost=3, conditions={"a": {}, "b": {"system": "Hi"}})
    study.write_text(yaml.safe_dump(yaml.safe_load(study.read_text()) | {"models": [s.entry for s in servers]}))
    result = cli("run", study, "--out", out)
    assert (result.code, "max_cost is $3." in result.err, (out / "seal.json").exists()) == (1, True, False)
    assert 2 < sum(float(row["cost"]) for row in cli("tables", out, "--json").json["spend"]["rows"]) <= 3
    done = cli("query", out, "SELECT model, condition FROM episodes JOIN records USING (episode_id)", "--json").json
    counts = Counter(map(json.dumps, done)).values()
    assert (len(counts), max(counts) - min(counts) <= 1) == (4, True), counts

    sent = sum(len(server.episode_requests()) for server in servers)
    assert cli("run", study, "--out", out).code == 1
    assert sum(len(server.episode_requests()) for server in servers) == sent
    assert cli("run", study, "--out", out, "--max-cost", "100").code == 0
    assert sum(len(server.seen) for server in servers) == len(stored_exchanges(out))


def test_calibration_is_held_to_max_cost_too(provider, run_study):
    server = provider(price=PRICE)
    assert (run_study(server.entry, PROMPTS, max_cost=0.001).code, server.seen) == (1, [])


def test_a_provider_that_gives_no_counts_cannot_run_past_max_cost(provider, run_study, out):
    server = provider(price=PRICE)
    server.edit = lambda reply, seen: reply.pop("usage")
    result = run_study(server.entry, PROMPTS, max_cost=1)
    assert (result.code, "max_cost" in result.err, len(records(out)) < 6) == (1, True, True)


def test_an_unknown_price_is_asked_for_under_max_cost_and_is_never_zero(provider, run_study, out):
    server = provider("anthropic")
    result = run_study(server.entry, PROMPTS[:1], max_cost=5)
    assert (result.code, "Add `price:" in result.err, server.seen) == (2, True, [])
    run_study(server.entry, PROMPTS[:1])
    assert {row["cost"] for row in table(out, "spend")} == {""}


@pytest.mark.parametrize(
    "model", ["litellm/anthropic/claude-haiku-4-5", "litellm/gemini/gemini-2.5-flash", "openai/gpt-4o"]
)
def test_a_list_price_is_known_at_the_providers_own_address(cli, model):
    [estimate] = cli("plan", "quickstart", "--model", model, "--json").json["estimates"]
    assert 0 < estimate["cost"] < 5


def test_a_boots_token_count_is_checked_against_its_replies(provider, run_study, cli, out):
    run_study(provider().entry, PROMPTS[:1])
    stored = receipt_lines(out)
    stored[0]["usage"]["input_tokens"] = 0
    write_receipts(out, stored)
    reseal(out)
    assert "counts other tokens than its replies do" in cli("verify", out).out


def test_calibration_without_counts_is_charged_on_every_resume(provider, run_study):
    server = provider(price=PRICE)
    server.edit = lambda reply, seen: reply.pop("usage")
    for _ in range(3):
        run_study(server.entry, PROMPTS, max_cost=0.3)
    assert 0 < sum((len(" ".join(seen.texts).split()) + 8) * 100 + 4000 for seen in server.seen) / 1e6 <= 0.3


def test_a_pilot_projects_the_fees_of_the_whole_study(provider, cli, tmp_path, out):
    cli("run", write_study(tmp_path, provider(price=PRICE).entry, PROMPTS), "--out", out)
    study = write_study(tmp_path, provider(price=PRICE).entry, PROMPTS)
    projected = cli("run", study, "--limit", "2", "--out", "pilot", "--json").json["projection"]
    assert projected["cost"] == pytest.approx(spent(out), rel=0.02)
