"""The shipped SQL, on simulated and planted episodes.

scipy and statsmodels are imported where they are used, since each worker would spend a second on them in collection.
"""

import functools
import itertools
import math

import duckdb
import numpy
import polars
import pytest

from studyseal.adapters.wire import Reply
from studyseal.analysis import sql
from studyseal.harness.verifiers.determinism.compare import Member, comparisons
from studyseal.harness.verifiers.versions import NEWEST
from tests.support import prompt, table

SIMULATIONS = 1000
REPLY = Reply(None, "", "", (), "stop", None, None, None)


@pytest.fixture
def connection():
    with duckdb.connect() as opened:
        for text in sql.definitions(("wilson", "effective_size", "effect_bound", "batch_of")).values():
            opened.execute(text)
        yield opened


@functools.cache
def every_pattern():
    """The verifier's own findings for each way in which two cold and two warm replies can take four outputs."""
    rows = []
    for code, outputs in enumerate(itertools.product(range(4), repeat=4)):
        members = [Member(0, 0, REPLY, output) for output in outputs]
        found = comparisons("cache", {"cold": members[:2], "warm": members[2:]}, NEWEST)
        rows += [{"code": code, **{key: each[key] for key in ("cause", "pairs", "differing")}} for each in found]
    return polars.DataFrame(rows, infer_schema_length=None)


def simulate(connection, tmp_path, prompts, sensitive, noise, lockstep=None, together=0):
    """The warm replies of a `sensitive` share of prompts change. Any reply changes otherwise, with chance `noise`.

    In batches of `lockstep`, a prompt takes after its batch's first with the chance `together`.
    """
    draw = numpy.random.default_rng([prompts, round(1e4 * sensitive), round(1e4 * noise)]).random
    noisy, changes = draw((SIMULATIONS, prompts, 4)) < noise, draw((SIMULATIONS, prompts, 1)) < sensitive
    if lockstep:
        changes = numpy.where(draw(changes.shape) < together, changes[:, ::lockstep].repeat(lockstep, 1), changes)
    outputs = noisy + 2 * changes * [0, 0, 1, 1]
    block, digest = numpy.indices((SIMULATIONS, prompts)).reshape(2, -1)
    codes = (outputs @ [64, 16, 4, 1]).ravel()
    polars.DataFrame({"block": block, "prompt_digest": digest, "code": codes}).write_parquet(tmp_path / "drawn.parquet")
    every_pattern().write_parquet(tmp_path / "patterns.parquet")
    connection.execute(f"""
        CREATE VIEW determinism_episodes AS
        SELECT *, 'm' AS model, 'c' AS condition, 'cache' AS contrast, 'cache' AS contrast_kind, 'PROVEN' AS status,
            true AS whole, true AS scored, NULL::BOOLEAN AS diverged, ['cold/warm'] AS compares,
            true AS greedy, false AS samples_the_model, NULL::BOOLEAN AS logprobs_differ,
            prompt_digest // {lockstep or "NULL"} AS lockstep_batch
        FROM '{tmp_path}/drawn.parquet' JOIN (
            SELECT code, list(struct_pack(
                cause, pairs, differing, logprobs_differing := 0, logprob_tokens := 0, mean_gap := 0e0, k3 := 0e0
            ) ORDER BY file_row_number) AS comparisons
            FROM read_parquet('{tmp_path}/patterns.parquet', file_row_number = true) GROUP BY code
        ) USING (code)
    """)
    connection.execute(sql.definitions(("effects_on",))["effects_on"])
    return polars.DataFrame(connection.sql(sql.table("effects"))), outputs


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("prompts", [20, 100])
@pytest.mark.parametrize("effect", [0.05, 0.3, 0.6])
def test_the_interval_covers_the_planted_effect(connection, tmp_path, effect, prompts, noise):
    # Noise hides a sensitive prompt wherever it has already made two replies differ.
    rows, _ = simulate(connection, tmp_path, prompts, effect / (1 - 2 * noise * (1 - noise)), noise)
    covered = ((rows["effect_low"] <= effect) & (effect <= rows["effect_high"])).mean()
    print(f"covered {covered:.1%}")
    assert (rows.height, rows["effect"].mean()) == (SIMULATIONS, pytest.approx(effect, abs=0.01))
    assert covered >= 0.9
    assert (rows["effect_high"] - rows["effect_low"]).mean() < 2.3 / math.sqrt(prompts)


@pytest.mark.slow
@pytest.mark.parametrize("together", [0, 0.5, 1])
@pytest.mark.parametrize("effect", [0.1, 0.4])
def test_the_interval_covers_the_effect_when_prompts_in_lockstep_fork_together(connection, tmp_path, effect, together):
    rows, _ = simulate(connection, tmp_path, 108, effect, 0, lockstep=12, together=together)
    covered = ((rows["effect_low"] <= effect) & (effect <= rows["effect_high"])).mean()
    print(f"covered {covered:.1%}")
    assert covered >= 0.9


def test_a_t_interval_would_not(connection, tmp_path):
    _, outputs = simulate(connection, tmp_path, 20, 0.05, 0)
    effects = outputs[:, :, 0] != outputs[:, :, 2]
    covered = (abs(effects.mean(1) - 0.05) <= 2.093 * effects.std(1, ddof=1) / math.sqrt(20)).mean()
    print(f"covered {covered:.1%}")
    assert covered < 0.9


@pytest.mark.parametrize("noise", [0.05, 0.2, 0.5])
@pytest.mark.parametrize("prompts", [20, 100])
def test_noise_alone_is_seldom_called_a_cache_effect(connection, tmp_path, prompts, noise):
    rows, _ = simulate(connection, tmp_path, prompts, 0, noise)
    named = rows["reading"].str.contains("cache").mean()
    print(f"named {named:.1%}")
    assert named <= 0.07
    assert (rows["reading"] == "noise").mean() > 0.8


@pytest.mark.parametrize("n", [1, 7, 20, 100, 5000])
def test_wilson_matches_scipy(connection, n):
    from scipy.stats import binomtest

    for events in {0, 1, n // 3, n}:
        expected = binomtest(events, n).proportion_ci(method="wilson")
        found = connection.execute("SELECT wilson($p, $n, -1), wilson($p, $n, 1)", {"p": events / n, "n": n}).fetchone()
        assert found == pytest.approx(tuple(expected), abs=0.00011)


@pytest.mark.parametrize(
    ("up", "down", "n"), [(0, 0, 20), (0.3, 0, 20), (0.125, 0.125, 100), (0.6, 0.05, 40), (1, 0, 4)]
)
def test_the_effects_interval_joins_statsmodels_wilson_intervals(connection, up, down, n):
    from statsmodels.stats.proportion import proportion_confint

    rises, falls = (proportion_confint(share * n, n, method="wilson") for share in (up, 2 * down))
    correlation = math.sqrt(2 * up * down / ((1 - up) * (1 - 2 * down))) if down else 0
    margins = [(abs(rises[end] - up), abs(falls[1 - end] / 2 - down)) for end in (0, 1)]
    low, high = (math.sqrt(a * a + b * b + 2 * correlation * a * b) for a, b in margins)
    query = "SELECT effect_bound($up, $down, $n, -1), effect_bound($up, $down, $n, 1)"
    found = connection.execute(query, {"up": float(up), "down": float(down), "n": n}).fetchone()
    assert found == pytest.approx((up - down - low, up - down + high), abs=0.0003)


def test_plan_says_what_the_study_could_detect(cli):
    from scipy.stats import binom

    [row] = cli("plan", "quickstart", "--json").json["detects"]
    assert (row["prompts"], row["bound"]) == (10, 0.2776)
    # Two forks in ten prompts are the fewest whose interval is above zero.
    assert [binom.sf(forks - 1, 10, row[key]) for forks, key in ((1, "seen"), (2, "named"))] == pytest.approx(
        [0.8] * 2, abs=0.001
    )
    assert "names its cause at" in cli("plan", "quickstart").out


def test_copies_of_a_prompt_are_one_unit_of_the_effect(fake, run_study, out):
    run_study(fake(), [prompt("same", "follows_cache")], {"samples": 12})
    [row] = table(out, "effects")
    assert (row["scored"], row["effect"], row["reading"]) == ("12", "1.0", "inconclusive")


def test_survival_falls_at_each_fork_and_leaves_out_unlisted_replies(fake, run_study, out):
    planted = [("follows_cache",), ("unstable",), (), (), ("text_only", "follows_cache")]
    run_study(fake(), [prompt(f"p{number}", *faults) for number, faults in enumerate(planted)])
    curve = [row for row in table(out, "survival") if row["comparison"] == "cold/warm"]
    assert [(row["tokens"], row["share"]) for row in curve] == [
        ("0", "1.0"),
        ("3", "0.75"),
        ("4", "0.5"),
        ("16", "0.5"),
    ]
    assert (curve[0]["scored"], curve[0]["abstained"]) == ("4", "1")


def test_only_a_fork_far_above_the_drift_is_a_likely_bug(fake, run_study, cli, out):
    result = run_study(
        fake(), [prompt("tie", "follows_cache", "drift"), prompt("bug", "follows_cache", "drift", "sure")]
    )
    flagged = cli("query", out, "SELECT task_id FROM determinism_episodes WHERE likely_bug", "--json").json
    assert flagged == [{"task_id": "bug"}]
    [row] = table(out, "forks")
    assert [row[key] for key in ("fork_median", "drift_max", "margin_max", "likely_bugs")] == [
        "3.0",
        "0.125",
        "9.625",
        "1",
    ]
    assert "That points to an engine bug" in " ".join(result.out.split())


def test_survival_ends_where_the_server_cut_a_reply(fake, run_study, out):
    run_study(fake(), [prompt("a", "context_full")])
    assert {row["tokens"] for row in table(out, "survival")} == {"0", "8"}


def test_an_arm_that_was_sent_once_cannot_be_told_from_its_place(fake, run_study, out):
    run_study(
        fake(),
        [prompt(f"p{n}", "follows_cache") for n in range(6)],
        {"chains": 1, "sequence": ["cold", "warm", "warm"]},
    )
    assert table(out, "effects")[0]["reading"] == "cache or order"


def test_an_unscored_fork_is_not_none_seen(fake, run_study, out):
    run_study(fake(), [prompt("a"), prompt("b", "follows_cache", "preempted")])
    assert table(out, "effects")[0]["reading"] == "inconclusive"


def test_a_sampled_fork_is_no_bug(fake, run_study, out):
    run_study(fake(), [prompt("a", "follows_cache", "sure")], sampling={"temperature": 1})
    assert table(out, "forks")[0]["likely_bugs"] == "0"


def test_answers_can_agree_where_outputs_do_not(fake, run_study, out):
    planted = {"a": ("follows_load",), "b": ("follows_cache",), "c": ("unstable",), "d": ("context_full",)}
    prompts = [prompt(name, *faults) | {"expected": "in"} for name, faults in planted.items()]
    run_study(fake(), prompts, {"answer": {"regex": r"\b(in|out)\b"}})
    rows = {row["arm"]: [row[key] for key in ("n", "tar_r", "tar_a", "accuracy")] for row in table(out, "agreement")}
    assert rows == {
        "all": ["4", "0.5", "0.5", "0.625"],
        "cold": ["2", "0.75", "0.75", "0.75"],
        "warm": ["2", "0.75", "0.75", "0.5"],
    }
