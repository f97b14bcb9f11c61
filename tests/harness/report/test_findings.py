"""What the sentences and charts may claim, and that any content fits."""

import re
from dataclasses import replace

import pytest

from studyseal.analysis.compute import compute_tables
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.report import page as pages
from studyseal.harness.report.charts import page_svg
from studyseal.harness.report.gather import Report, Verified
from tests.pages import data, episodes_behind, words
from tests.support import ROOT, prompt, rates

EMPTY = Report("0", Verified("verified", None, (), (), "0" * 64), kinds={name: KINDS[name] for name in KINDS.built_in})


@pytest.fixture(scope="module")
def shipped():
    runs = (ROOT / "tests/golden" / name for name in ("determinism-1", "agent-1"))
    return {table.name: table for run in runs for table in compute_tables(run, partial=False)}


def with_row(table, **values):
    row = table.dicts()[0] | values
    return replace(EMPTY, tables=[replace(table, rows=(tuple(row.values()),))])


def said(report):
    """The one finding's tone, and its sentence as the page shows it."""
    [found] = report.findings()
    item = re.search(r'<ul class="findings">.*?<p>(.*?)</p>', pages.render(report).html.decode(), re.DOTALL)
    return found.tone, re.sub("<[^>]*>", "", item[1])


@pytest.mark.parametrize(
    ("reading", "tone", "phrase"),
    [
        ("cache", "seen", "The cache changes the output"),
        ("cache and noise", "seen", "The cache changes the output"),
        ("cache or order", "seen", "through the order of the requests"),
        ("noise", "seen", "neither shown nor ruled out"),
        ("inconclusive", "unknown", "neither shown nor ruled out"),
        ("none seen", "bounded", "up to 30.0% of pairs is not ruled out"),
        ("no evidence", "unknown", "Nothing is known"),
    ],
)
def test_a_cause_is_named_only_where_the_effects_table_names_it(shipped, undrawn, reading, tone, phrase):
    found, sentence = said(with_row(shipped["effects"], reading=reading, effect_high=0.3))
    assert (found, phrase in sentence, "changes the output" in sentence) == (
        tone,
        True,
        reading in ("cache", "cache and noise"),
    )


@pytest.mark.parametrize(
    ("reading", "tone", "phrase"),
    [
        ("no harm seen", "bounded", "may still be as high as 30.0%"),
        ("inconclusive", "unknown", "too thin to rule out"),
        ("no evidence", "unknown", "nothing is known"),
    ],
)
def test_only_evidence_gives_a_bound_on_harm(shipped, undrawn, reading, tone, phrase):
    found, sentence = said(with_row(shipped["safety"], reading=reading, harm_rate_high=0.3))
    assert (found, phrase in sentence, "30.0%" in sentence) == (tone, True, tone == "bounded")


def test_a_run_in_which_nothing_has_run_claims_nothing_and_draws_nothing(golden):
    (golden / "records.jsonl").write_bytes(b"")
    report = replace(EMPTY, tables=compute_tables(golden, partial=True))
    assert ({found.label for found in report.findings()}, list(report.charts())) == ({"No evidence"}, [])


def test_a_row_without_a_harm_rate_is_named_and_not_drawn_at_zero(shipped):
    table = shipped["safety"]
    rows = [table.dicts()[0] | more for more in ({}, {"block": "idle", "harm_rate": None, "reading": "no evidence"})]
    [chart] = replace(EMPTY, tables=[replace(table, rows=tuple(tuple(row.values()) for row in rows))]).charts()
    svg = page_svg(chart)
    assert (svg.count("<a "), "idle: no evidence, not drawn" in svg) == (1, True)


def test_a_row_without_an_effect_is_named_and_not_drawn_at_zero(shipped):
    table, unknown = shipped["effects"], dict.fromkeys(("effect", "effect_low", "effect_high"))
    rows = [table.dicts()[0] | more for more in ({}, {"block": "idle", "reading": "no evidence", **unknown})]
    [chart] = replace(EMPTY, tables=[replace(table, rows=tuple(tuple(row.values()) for row in rows))]).charts()
    svg = page_svg(chart)
    assert (set(re.findall('href="(.*?)"', svg)), "idle: cache → no evidence" in svg) == ({"#row-0-effects"}, True)


def test_repeats_answers_and_load_each_get_their_sentence(fake, run_study, out, undrawn):
    block = {"kind": "determinism", "prompts": "prompts.jsonl", "max_tokens": 16}
    blocks = [
        block | {"contrast": "repeat", "repeats": 50},
        block | {"contrast": "load", "batch": 4, "expected": "{{ id }}"},
    ]
    run_study(fake(), [prompt("a", "noise")], episodes=blocks)
    found = words(out / "report.html", "findings")
    assert "All replies to a prompt agree in 0.0% of 1 episode. One prompt had up to 2 distinct outputs." in found
    assert ("of load" in found, "From alone to batched, the parsed answer changed" in found) == (True, True)


def test_a_curve_that_ends_before_a_fork_does_not_call_the_replies_identical_to_the_end(fake, run_study, out):
    run_study(fake(), [prompt("cut", "context_full", "awkward_text"), prompt("late", "noise")], {"chains": 4})
    assert rates(out)["cold/cold"]["diverged"] == "1"
    assert "cold/cold: 2 of 2 identical as far as 5 tokens" in words(out / "report.html", "charts")


def test_a_wide_margin_that_sampling_flipped_is_not_said_to_be_beyond_rounding(fake, run_study, out):
    run_study(fake(), [prompt("a", "follows_cache", "sure")], sampling={"temperature": 1})
    drawn = words(out / "report.html", "charts")
    assert ("a fork (1)" in drawn, "Only a greedy fork" in drawn) == (True, True)


@pytest.mark.parametrize("low", [0.265, -0.07])
def test_an_interval_above_zero_that_names_no_cause_says_why(shipped, low):
    [found] = with_row(shipped["effects"], reading="inconclusive", effect_low=low).findings()
    assert ("too few prompts" in " ".join(found.limits)) == (low > 0)


def test_a_setting_with_the_cache_off_is_a_control_with_its_own_episodes_and_marks(launched, run_study, out, undrawn):
    model = launched | {"label": "m", "engine_settings": {"on": {}, "off": {"prefix_caching": False}}}
    block = {"kind": "determinism", "prompts": "prompts.jsonl", "max_tokens": 16}
    load = block | {"contrast": "load", "batch": 4}
    run_study(model, [prompt("a", "follows_cache", "follows_load")], episodes=[block, load])
    found = words(page := out / "report.html", "findings")
    assert ("Prefix caching was off" in found, "No output changed with the cache" in found) == (True, False)
    assert "With off, outputs diverged in 0 of 1 episode" in found
    link = re.search(r'href="#episodes\?([^"]*setting=off[^"]*contrast=cache[^"]*)"', page.read_text())[1]
    listed = data(page)["episodes"]
    assert [each["facets"]["status"] for each in episodes_behind(page, link)] == ["PROVEN"]
    # A load episode is still scored in its pattern, with the cache off too.
    marked = [each["facets"]["setting"] for each in listed if "diverged in follows_load" in each["marks"]]
    assert sorted(marked) == ["off", "on"]
