import asyncio
import json
from types import SimpleNamespace

import pytest

from studyseal.harness.runner import boot
from studyseal.harness.verifiers.proof import Calibration
from tests.support import outcome, prompt, rates, records, stored_receipts

DIALECTS = pytest.mark.parametrize("dialect", ["vllm", "llamacpp"])
TRAPS = {
    "ignored_salt": "cold_hit",
    "count_missing": "count_missing",
    "count_zero": "warm_missed",
    "template_only": "warm_missed",
    "replicas": "counters_behind",
    "replayed": "replayed_reply",
    "replayed_with_new_ids": "counters_behind",
    "restart": "restart",
    "swapped": "server_changed",
    "foreign_traffic": "foreign_traffic",
}


def findings(out, task):
    return records(out)[task]["verifier"]["findings"]


@DIALECTS
def test_each_row_of_the_verdict_table(fake, run_study, out, dialect):
    faults = ["drift", "follows_cache", "unstable", "empty"]
    assert run_study(fake(dialect), [prompt("plain"), *(prompt(fault, fault) for fault in faults)]).code == 0
    assert {task: outcome(record) for task, record in records(out).items()} == {
        "plain": ("PROVEN", "identical", None),
        "drift": ("PROVEN", "identical", None),
        "follows_cache": ("CONTRADICTED", "follows_cache", None),
        "unstable": ("CONTRADICTED", "unstable", None),
        "empty": ("ABSTAINED", "unproven", "empty_output"),
    }
    assert (findings(out, "plain")["drift"], findings(out, "plain")["logprobs_differ"]) == ("0", False)
    assert (findings(out, "drift")["drift"], findings(out, "drift")["logprobs_differ"]) == ("0.125", True)
    forked = findings(out, "follows_cache")
    assert (forked["fork"], forked["margins"], forked["fork_between"]) == (3, ["0.5", "0.75"], [0, 1])


@pytest.mark.slow
@DIALECTS
@pytest.mark.parametrize(("fault", "reason"), TRAPS.items())
def test_a_trap_inside_an_episode_is_never_proven_and_never_follows_the_cache(
    fake, run_study, out, dialect, fault, reason
):
    # `alternates` gives the cold, warm, cold, warm outputs that would read as follows_cache if states were trusted.
    run_study(fake(dialect), [prompt("equal", fault), prompt("differs", fault, "alternates")])
    assert outcome(records(out)["equal"]) == ("ABSTAINED", "unproven", reason)
    assert outcome(records(out)["differs"]) == ("CONTRADICTED", "unproven", reason)
    assert (rates(out)["cold/warm"]["scored"], rates(out)["cold/warm"]["rate"]) == ("0", "")
    assert (rates(out)["any"]["scored"], rates(out)["any"]["diverged"]) == ("2", "1")


@pytest.mark.parametrize(("block", "words"), [(128, 60), (16, 5)], ids=["under a block", "template alone"])
def test_a_prompt_too_short_to_cache_is_announced_and_unproven(fake, run_study, out, block, words):
    prompts = [prompt("equal", words=words), prompt("differs", "alternates", words=words), prompt("long", words=200)]
    result = run_study(fake(block=block), prompts)
    assert "2 of 3 prompts are too short to be cached" in result.err
    assert outcome(records(out)["equal"]) == ("ABSTAINED", "unproven", "prompt_too_short")
    assert outcome(records(out)["differs"]) == ("CONTRADICTED", "unproven", "prompt_too_short")
    assert records(out)["long"]["status"] == "PROVEN"


@pytest.mark.slow
@DIALECTS
def test_a_request_that_someone_else_left_running_is_foreign_traffic(fake, run_study, out, dialect):
    result = run_study(fake(dialect, ["busy"]), [prompt("a")])
    assert "counters do not match" in result.err
    assert outcome(records(out)["a"]) == ("ABSTAINED", "unproven", "foreign_traffic")


def test_counters_that_lag_are_waited_for(fake, run_study, out):
    run_study(fake(), [prompt("a", "lagging_counters")])
    assert records(out)["a"]["status"] == "PROVEN"


def test_a_preempted_request_is_unproven(fake, run_study, out):
    run_study(fake(), [prompt("a", "preempted")])
    assert outcome(records(out)["a"]) == ("ABSTAINED", "unproven", "preempted")


def test_counters_that_vanish_after_boot_are_not_taken_as_quiet(fake, run_study, out):
    server = fake()
    server.on_request = lambda body: server.episode_requests() and server.faults.add("no_counters")
    run_study(server, [prompt("a"), prompt("b")])
    assert {outcome(record) for record in records(out).values()} == {("ABSTAINED", "unproven", "counters_missing")}


def test_llamacpp_counters_past_a_million_are_read_within_their_rounding(fake, run_study, out):
    server = fake("llamacpp")
    server.engines[0].counters.update(uncached=1_234_567, generated=7_654_321)
    run_study(server, [prompt("quiet"), prompt("shared", "foreign_traffic")])
    assert [outcome(records(out)[task])[2] for task in ("quiet", "shared")] == [None, "foreign_traffic"]


@pytest.mark.parametrize(("dialect", "reason"), [("vllm", "witness_missed"), ("llamacpp", "restart")])
def test_without_counters_a_restart_between_chains_is_still_seen(fake, run_study, out, dialect, reason):
    prompts = [prompt("a"), prompt("restarts", "restart", "follows_cache"), prompt("rotates", "replicas")]
    run_study(fake(dialect, ["no_counters"]), prompts)
    assert outcome(records(out)["restarts"]) == ("CONTRADICTED", "unproven", reason)
    assert outcome(records(out)["rotates"])[:2] == ("ABSTAINED", "unproven")
    assert records(out)["a"]["status"] == "PROVEN"
    assert "other traffic was not ruled out" in records(out)["a"]["truth_boundary"]


@pytest.mark.slow
@DIALECTS
@pytest.mark.parametrize(
    ("sequence", "chains", "intended", "rows", "pattern"),
    [
        (
            "cold warm warm",
            2,
            "cold warm warm " * 2,
            "cold/cold warm/warm cold/warm follows_cache any",
            "follows_cache",
        ),
        ("cold cold warm", 1, "cold cold warm", "cold/cold cold/warm any", "unproven"),
        ("warm cold", 2, "prime warm cold " * 2, "cold/cold warm/warm cold/warm follows_cache any", "follows_cache"),
        ("cold", 3, "cold cold cold", "cold/cold any", "identical"),
        ("warm warm", 1, "prime warm warm", "warm/warm any", "identical"),
    ],
)
def test_any_sequence_is_sent_and_proven(fake, run_study, out, dialect, sequence, chains, intended, rows, pattern):
    run_study(fake(dialect), [prompt("a", "follows_cache")], {"sequence": sequence.split(), "chains": chains})
    found = findings(out, "a")
    assert (found["intended"], found["pattern"], found["proven"]) == (intended.split(), pattern, True)
    assert [hit > 0 for hit in found["cached_tokens"]] == [intent == "warm" for intent in intended.split()]
    assert list(rates(out)) == rows.split()


def test_only_the_salt_differs_between_requests_and_no_chain_reuses_one(fake, run_study):
    server = fake()
    run_study(server, [prompt("a"), prompt("b")])
    sent = server.episode_requests()
    salts = [body.pop("cache_salt") for body in sent]
    assert salts[0::2] == salts[1::2]
    assert len(set(salts)) == 4
    assert sent[:4] == [sent[0]] * 4
    assert sent[0] | {"temperature": 0, "top_p": 1, "top_k": 0, "repetition_penalty": 1, "seed": 0} == sent[0]


def test_reasoning_is_compared_even_when_there_is_no_answer(fake, run_study, out):
    run_study(fake(), [prompt("a", "thinks", "text_only", "follows_cache"), prompt("b", "thinks")])
    assert outcome(records(out)["a"]) == ("CONTRADICTED", "follows_cache", None)
    assert (findings(out, "a")["fork"], findings(out, "a")["compared"]) == (None, ["text"])
    assert "Only text was compared" in records(out)["a"]["truth_boundary"]
    assert records(out)["b"]["status"] == "PROVEN"


def test_the_table_shows_the_share_cut_at_max_tokens(fake, run_study, out):
    run_study(fake(), [prompt("five tokens", "awkward_text"), prompt("eight tokens")], {"max_tokens": 6})
    assert rates(out)["any"]["cut_at_max_tokens_share"] == "0.5"


def test_surrogates_nul_and_infinite_logprobs_survive_the_whole_pipeline(fake, run_study, cli, out):
    result = run_study(fake(), [prompt("a", "awkward_text")])
    assert (result.code, findings(out, "a")["fork"], findings(out, "a")["margins"]) == (0, 4, [None, None])
    [attempt] = stored_receipts(out, "attempt")
    assert json.loads(attempt["exchanges"][0]["response"])["choices"][0]["message"]["content"][:3] == "\ud83d\u2028\x00"
    assert cli("query", out, "SELECT count(response) AS n FROM exchanges", "--json").json == [{"n": 4}]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "reason", "attempts"),
    [
        ("overflow", "context_overflow", 1),
        ("not_json", "malformed_reply", 1),
        ("no_choices", "malformed_reply", 1),
        ("overloaded", "http_503", 5),
        ("dropped", "connection_failed", 5),
    ],
)
def test_a_failure_is_a_route_error_and_never_a_score(fake, run_study, cli, out, fault, reason, attempts):
    server = fake()
    assert run_study(server, [prompt("bad", fault), prompt("good")]).code == 1
    bad = records(out)["bad"]
    assert outcome(bad) == ("ROUTE_ERROR", None, reason)
    assert (bad["verifier"]["result"], bad["execution"]["actual_inference"]) == (None, False)
    assert len(server.episode_requests()) == attempts + 4
    assert [rates(out)["any"][count] for count in ("planned", "scored", "abstained", "errored")] == ["2", "1", "0", "1"]
    assert cli("verify", out).code == 0


def test_a_retry_starts_again_under_new_salts_and_cites_the_first_attempt(fake, run_study, out):
    run_study(fake(), [prompt("a", "flaky")])
    first, second = stored_receipts(out, "attempt")
    assert (len(first["exchanges"]), len(second["earlier_attempts"])) == (2, 1)
    assert (records(out)["a"]["status"], findings(out, "a")["cached_tokens"][0]) == ("PROVEN", 0)


def test_a_fork_is_final_even_if_a_later_request_fails(fake, run_study, out):
    run_study(fake(), [prompt("a", "follows_cache", "fails_late")])
    assert outcome(records(out)["a"]) == ("CONTRADICTED", "unproven", "http_503")
    assert len(stored_receipts(out, "attempt")) == 1
    # Counting it would let the outcome decide the denominator: an equal episode that failed is not counted either.
    assert [rates(out)["any"][count] for count in ("scored", "errored", "diverged")] == ["0", "1", "0"]


def test_a_retry_that_only_an_equal_attempt_gets_is_not_scored(fake, run_study, out):
    result = run_study(fake(), [prompt("forks", "follows_cache", "fails_late"), prompt("equal", "fails_late")])
    assert (records(out)["equal"]["status"], findings(out, "equal")["second_chance"]) == ("PROVEN", True)
    assert {(row["scored"], row["errored"]) for row in rates(out).values()} == {("0", "2")}
    assert ("Unknown." in result.out, "95% interval" in result.out) == (True, False)


def test_a_claim_goes_no_further_than_the_server_generated(fake, run_study, out):
    run_study(fake(), [prompt("a", "context_full")])
    assert records(out)["a"]["claim"].endswith("as far as 8 tokens.")


def test_the_server_counts_the_tokens_only_of_prompts_that_may_be_too_short_or_too_long():
    cache, counted, said = Calibration(16, 1, 20), [], []

    async def count_tokens(request):
        counted.append(len(request["messages"][0]["content"].split()))
        return counted[-1] + cache.template_tokens

    requests = {n: {"messages": [{"content": "word " * n}], "max_tokens": 8} for n in (100, 101, 5, 40, 4090)}
    workload = SimpleNamespace(prompts={n: SimpleNamespace(task_id=n, request=each) for n, each in requests.items()})
    server = SimpleNamespace(count_tokens=count_tokens, reported={"context": 4096})
    asyncio.run(boot._report_lengths(server, workload, cache, said.append))
    assert counted == [100, 5, 40, 4090]
    assert [line[:24] for line in said] == ["1 of 5 prompts are too s", "1 of 5 prompts leave no "]
