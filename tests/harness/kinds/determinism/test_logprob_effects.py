"""Logprobs as an outcome, the prefill contrast and a sweep of batches, with each drift planted in a fake server."""

import json
import math

import pytest

import studyseal
from studyseal.testing.server import BATCH
from tests.support import outcome, prompt, records, report_text, table

PREFILL = {"contrast": "prefill"}


def prompts(*faults):
    return [prompt(f"p{number}", *faults) for number in range(4)]


def test_a_drift_without_a_fork_is_an_effect_on_logprobs_alone(fake, run_study, cli, out):
    printed = run_study(fake(), prompts("drift")).out
    [text], [logprobs] = table(out, "effects"), table(out, "logprob_effects")
    assert (text["reading"], logprobs["reading"], logprobs["within_arms"]) == ("none seen", "cache", "0.0")
    # Every logprob moves from -0.5 to -0.625.
    assert (logprobs["mean_gap"], logprobs["mean_gap_within"]) == ("0.125", "0.0")
    assert float(logprobs["k3"]) == pytest.approx(math.exp(-0.125) - 1 + 0.125, rel=1e-3)
    assert (logprobs["k3_reading"], "not KL: greedy" in cli("tables", out).out) == ("not KL: greedy", True)
    assert ("change the reply?\n  None seen." in printed, "(logprobs)?\n  Yes. Over 4" in printed) == (True, True)
    assert "That k3 is no estimate of KL divergence." in report_text(out)


def test_replies_without_logprobs_are_no_evidence_of_equal_ones(fake, run_study, out):
    run_study(fake(), prompts("text_only"))
    [row] = table(out, "logprob_effects")
    assert (row["reading"], row["abstained"], row["mean_gap"]) == ("no evidence", "4", "")


@pytest.mark.slow
@pytest.mark.parametrize("block", [PREFILL, PREFILL | {"lockstep": 2}], ids=["alone", "lockstep"])
@pytest.mark.parametrize(
    ("fault", "verdict", "gap"),
    [
        (None, ("PROVEN", "identical", None), "0.0"),
        ("prefill_drift", ("CONTRADICTED", "follows_prefill", None), "0.25"),
        ("no_prompt_logprobs", ("ABSTAINED", "unproven", "logprobs_missing"), ""),
    ],
)
def test_a_reply_is_scored_again_as_a_prompt(fake, run_study, out, block, fault, verdict, gap):
    server = fake(faults=[fault])
    assert "Verified." in run_study(server, prompts(), block).out
    assert set(map(outcome, records(out).values())) == {verdict}
    assert [row["mean_gap"] for row in table(out, "logprob_effects")] == [gap]
    shown = studyseal.show(out, "p0")
    assert "the same logprob as decoded and as part of a prompt" in str(shown)
    decoded, scored = (json_of(exchange) for exchange in shown.receipt["exchanges"][:2])
    assert scored[0]["prompt"] == decoded[1]["prompt_token_ids"] + decoded[1]["choices"][0]["token_ids"]
    assert "Left out" not in str(studyseal.report(out))


def json_of(exchange):
    return json.loads(exchange["request"]), json.loads(exchange["response"])


@pytest.mark.parametrize(
    ("sampling", "reading"),
    [
        ({"temperature": 1}, "KL estimate"),
        ({"temperature": 1, "top_k": 40}, "not KL"),
        ({"temperature": 1, "top_p": None}, "not KL"),
    ],
)
def test_k3_estimates_kl_only_where_the_model_itself_was_sampled(fake, run_study, out, sampling, reading):
    run_study(fake(faults=["prefill_drift"]), prompts(), PREFILL, sampling=sampling)
    assert [(row["k3_reading"], row["reading"]) for row in table(out, "logprob_effects")] == [(reading, "prefill")]


def test_sampled_replies_that_differ_contradict_nothing_and_only_the_first_is_measured(fake, run_study, out):
    run_study(fake(), prompts("unstable"), PREFILL, sampling={"temperature": 1, "seed": None})
    assert set(map(outcome, records(out).values())) == {("PROVEN", "identical", None)}
    assert records(out)["p0"]["verifier"]["findings"]["comparisons"][-1]["logprob_tokens"] == 8


def test_prefill_abstains_on_logprobs_that_are_no_numbers_and_on_an_empty_reply(fake, run_study, out, monkeypatch):
    server = fake()
    answer = server._as_asked

    def with_nan(*given):
        status, reply = answer(*given)
        return status, json.dumps(reply).replace("-0.5", "NaN").encode()

    monkeypatch.setattr(server, "_as_asked", with_nan)
    run_study(server, [prompt("nan"), prompt("blank", "empty")], PREFILL)
    assert {name: outcome(record)[::2] for name, record in records(out).items()} == {
        "nan": ("ABSTAINED", "logprobs_missing"),
        "blank": ("ABSTAINED", "empty_output"),
    }


def test_a_prefill_verdict_that_flips_is_a_change_though_the_text_is_the_same(fake, run_study, out, tmp_path):
    run_study(fake(faults=["prefill_drift"]), prompts(), PREFILL)
    again = studyseal.replicate(out, base_url=fake().url, out=tmp_path / "again", yes=True)
    assert [row["in"] for row in again.comparison.changed] == ["verdict"] * 4


def test_prefill_is_refused_where_it_cannot_be_had(fake, run_study):
    assert "needs the logprobs of a prompt" in run_study(fake("llamacpp"), prompts(), PREFILL).err
    withheld = run_study(fake(), prompts(), PREFILL, extra_body={"chat_template_kwargs": {"name": "private-1"}})
    assert (withheld.code, "list it under `public`" in withheld.err) == (1, True)


@pytest.mark.slow
def test_a_sweep_has_a_row_for_each_size_in_order_and_a_chart(fake, run_study, out, monkeypatch):
    server = fake()
    # The fake engine holds a loaded request until it has shown a full batch.
    monkeypatch.setattr("studyseal.testing.server.BATCH", 2)
    run_study(server, prompts("follows_load")[:1], {"contrast": "load", "batch": [12, 2, BATCH]})
    assert [row["contrast"] for row in table(out, "effects")] == [f"load, batch {n}" for n in (2, BATCH, 12)]
    assert "Effect by size of batch" in report_text(out)
    for sizes, message in (([2, 2], "names each size once"), ([1, 2], "a batch of 1"), ([], "at least 1")):
        assert message in run_study(server, prompts(), {"contrast": "load", "batch": sizes}).err
