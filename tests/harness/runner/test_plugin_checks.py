"""A plug-in's kind that fails stops the run by its name, and the run resumes once it is mended."""

import functools
from dataclasses import replace

import pytest

from studyseal.adapters.transport import encoded
from studyseal.harness.evidence.receipts import Probe
from studyseal.harness.plugins.kind import Collected
from studyseal.harness.plugins.registry import KINDS
from tests.harness.runner.plugin import PARROT, install
from tests.support import records, stored_receipts, write_blocks

pytestmark = pytest.mark.usefixtures("no_report")

NAMED = "The kind `recite`, from the plug-in reciting 1.0, "
UNSTORABLE = f"{NAMED}gave evidence that cannot be stored, while collecting episode"


@pytest.fixture
def run(cli, tmp_path, out, monkeypatch):
    for package in ("reciting", "parroting"):
        install(tmp_path / "site", package)
    monkeypatch.syspath_prepend(tmp_path / "site")
    study = write_blocks(tmp_path, PARROT, [{"kind": "recite", "lines": ["a", "b"]}], concurrency=1)
    return lambda: cli("run", study, "--out", out)


def test_each_way_to_fail_is_named_and_loses_nothing(run, out, monkeypatch):
    async def raises(context, good):
        await context.keep(Collected((), {"kept": 1}))
        raise FileNotFoundError("words.txt")

    def returning(**fields):
        async def collect(context, good):
            return replace(good, **fields)

        return collect

    async def forgets(context, good):
        return None

    async def keeps_two(context, good):
        await context.keep(Collected(good.exchanges * 2, {}, continues=True))

    failures = [
        (forgets, UNSTORABLE, "it must be a Collected, and is a NoneType"),
        (returning(exchanges=("a reply",)), UNSTORABLE, "exchanges.0"),
        (returning(observed={"x": object()}), UNSTORABLE, "object is not JSON serializable"),
        (returning(observed={"x": float("nan")}), UNSTORABLE, "Out of range float"),
        (returning(observed={"x": "\ud800"}), UNSTORABLE, "surrogates"),
        (returning(observed=functools.reduce(lambda inner, _: {"x": inner}, range(220), {})), UNSTORABLE, "too deeply"),
        (returning(boots=("mine",)), UNSTORABLE, "`boots` takes only"),
        (keeps_two, UNSTORABLE, "exactly one exchange"),
        (raises, f"{NAMED}failed while collecting episode", f"FileNotFoundError('words.txt'), at {__file__} line"),
    ]
    working = KINDS["recite"].collect
    with monkeypatch.context() as patch:
        for fail, start, cause in failures:

            async def second_fails(context, episode, fail=fail):
                good = await working(context, episode)
                return await fail(context, good) if records(out) else good

            patch.setattr(KINDS["recite"], "collect", second_fails)
            stopped = run()
            assert (stopped.code, start in stopped.err, cause in stopped.err) == (1 + (fail is raises), True, True), (
                stopped.err
            )
            assert len(records(out)) == 1
    assert [part["observed"] for part in stored_receipts(out, "part")] == [{"kept": 1}]
    assert (run().code, len(records(out))) == (0, 2)


def test_a_probe_is_held_to_the_same(run, monkeypatch):
    async def probe(server, episodes, say):
        return Probe(exchanges=(), observed={"x": {1, 2}})

    monkeypatch.setattr(KINDS["recite"], "probes", {"mine": probe})
    stopped = run()
    assert (
        stopped.code,
        f"{NAMED}gave evidence that cannot be stored, while running its probe `mine`" in stopped.err,
    ) == (1, True)


def test_a_route_error_without_an_exchange_stops_the_run_with_its_reason(run, monkeypatch):
    async def collect(context, episode):
        return Collected((), {"reason": "unreachable"})

    judge = KINDS["recite"].judge
    monkeypatch.setattr(KINDS["recite"], "collect", collect)
    monkeypatch.setattr(KINDS["recite"], "judge", lambda *given: replace(judge(*given), status="ROUTE_ERROR"))
    stopped = run()
    assert (stopped.code, "parrot/polly failed (unreachable)" in stopped.err) == (1, True), stopped.err


def test_a_plugin_that_changes_its_episode_in_place_changes_no_receipt(run, out, monkeypatch):
    working = KINDS["recite"].collect

    async def probe(server, episodes, say):
        episodes[0].request.clear()
        return Probe(exchanges=(), observed={})

    async def collect(context, episode):
        episode.request["messages"].append({"role": "user", "content": "Again."})
        episode.design["turns"] = 2
        return await working(context, episode)

    monkeypatch.setattr(KINDS["recite"], "probes", {"mine": probe})
    monkeypatch.setattr(KINDS["recite"], "collect", collect)
    assert (run().code, [record["status"] for record in records(out).values()]) == (0, ["PROVEN"] * 2)


def test_a_plugin_may_use_subclasses_of_text_and_numbers(run, out, monkeypatch):
    text, number, judge = type("Text", (str,), {}), type("Number", (float,), {}), KINDS["recite"].judge
    monkeypatch.setattr(KINDS["recite"], "judge", lambda *given: replace(judge(*given), claim=text("It recites.")))
    assert (run().code, [record["claim"] for record in records(out).values()]) == (0, ["It recites."] * 2)
    assert encoded({"stop": text("."), "top_p": number(0.5)}) == b'{"stop":".","top_p":0.5}'


def test_a_probe_that_raises_is_named(run, monkeypatch):
    async def probe(server, episodes, say):
        raise KeyError("x")

    monkeypatch.setattr(KINDS["recite"], "probes", {"mine": probe})
    assert f"{NAMED}failed in its probe `mine`: KeyError('x'), at {__file__} line" in run().err


def test_another_version_of_the_plugin_is_named_when_the_run_would_go_on(run, tmp_path):
    assert run().code == 0
    install(tmp_path / "site", "reciting", "1.1")
    refused = run()
    assert (refused.code, "plug-in reciting 1.0, and reciting 1.1 is installed" in refused.err) == (2, True)


def test_a_run_warns_of_episodes_whose_verifier_failed(run, monkeypatch):
    monkeypatch.setattr(KINDS["recite"], "judge", lambda *given: 1 / 0)
    assert "2 episode(s) abstained with verifier_error" in run().err
