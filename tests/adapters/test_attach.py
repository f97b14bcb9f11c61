import time
from pathlib import Path

import pytest

from studyseal.harness.study import plan
from tests.support import all_text, prompt, records, sealed_text, stored_receipts


@pytest.fixture
def keyed(fake, monkeypatch):
    def start(key):
        monkeypatch.setenv("MY_KEY", key)
        return {"adapter": "vllm", "model": "fake", "base_url": fake(key=key).url, "api_key_env": "MY_KEY"}

    return start


def test_a_key_that_the_server_echoes_reaches_no_file(run_study, keyed, out):
    result = run_study(keyed("sk-made-up-0123456789"), [prompt("error", "overloaded"), prompt("reply", "awkward_text")])
    receipts = str(stored_receipts(out, "attempt"))
    assert ("sk-made-up" in all_text(out) + receipts + result.out + result.err, str(Path.home()) in receipts) == (
        False,
        False,
    )
    listed = {tuple(attempt["exchanges"][0]["redactions"]) for attempt in stored_receipts(out, "attempt")}
    assert listed == {("api_key", "error_text"), ("api_key",)}


def test_a_placeholder_key_is_not_scrubbed_from_answers(run_study, keyed, out):
    run_study(keyed("EMPTY"), [prompt("a", "awkward_text")])
    assert "EMPTY EMPTY" in stored_receipts(out, "attempt")[0]["exchanges"][0]["response"]


@pytest.mark.parametrize(("value", "message"), [("wrong-key-123", "HTTP 401"), ("", "holds no key")])
def test_a_bad_key_stops_the_run_at_once(run_study, keyed, monkeypatch, value, message):
    model = keyed("right-key-123")
    monkeypatch.setenv("MY_KEY", value)
    result = run_study(model, [prompt("a")])
    assert (result.code, message in result.err) == (2, True)


@pytest.mark.parametrize("dialect", ["vllm", "llamacpp"])
def test_a_model_that_the_server_knows_by_its_path_is_published_by_name(fake, run_study, out, dialect):
    run_study(fake(dialect, model="/home/alice/models/smol"), [prompt("a")])
    assert "alice" not in sealed_text(out)
    assert (records(out)["a"]["status"], records(out)["a"]["execution"]["model"]) == ("PROVEN", "smol")


@pytest.mark.parametrize("dialect", ["vllm", "llamacpp"])
def test_a_model_that_the_server_does_not_serve_is_refused(fake, run_study, dialect):
    result = run_study({"adapter": dialect, "model": "other", "base_url": fake(dialect).url}, [prompt("a")])
    assert (result.code, "does not serve other" in result.err) == (2, True)


def test_nothing_is_claimed_about_an_attached_servers_weights_or_machine(fake, run_study, out):
    run_study({"adapter": "vllm", "model": "fake", "base_url": fake().url, "revision": "abc"}, [prompt("a")])
    [boot] = stored_receipts(out, "boot")
    assert (boot["asked"], boot["machine"]) == ({"model": "fake", "revision": "abc"}, None)
    assert "model_revision" not in records(out)["a"]["execution"]
    assert "weights and hardware were not checked" in records(out)["a"]["truth_boundary"]


def test_a_request_that_hangs_times_out(fake, run_study, out, monkeypatch):
    monkeypatch.setattr(plan, "RETRY", plan.RETRY.model_copy(update={"attempts": 1}))
    server = fake()
    server.on_request = lambda body: server.episode_requests() and time.sleep(2)
    run_study(server, [prompt("a")], timeout=0.5)
    assert records(out)["a"]["verifier"]["findings"]["reason"] == "timeout"
