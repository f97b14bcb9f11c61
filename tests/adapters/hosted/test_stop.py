"""A block's stop strings, with providers that take them, refuse them or lack them."""

import pytest

from tests.support import records, stored_receipts, write_challenges

ROWS = [{"id": "a", "prompt": "Is it?", "expected": "Yes"}]


def run(cli, folder, server, stop="END"):
    server.answer = server.answer if stop == "The" else lambda seen: "YesEND of that"
    result = cli("run", write_challenges(folder, server.entry, ROWS, {"stop": stop}), "--out", folder / "run")
    assert result.code == 0, result.err
    return result, server.episode_requests()[0].raw


def test_stop_strings_reach_each_format(cli, tmp_path, provider, wire):
    _, sent = run(cli, tmp_path, provider(wire))
    assert ('["END"]' in sent, records(tmp_path / "run")["a"]["status"]) == (True, "PROVEN")


@pytest.mark.parametrize(
    ("wire", "keys", "refusal"),
    [
        ("openai", {}, "Unsupported parameter: 'stop' is not supported with this model."),
        ("openai", {"endpoint": "responses"}, "Unknown parameter: 'stop'."),
        ("anthropic", {}, "stop_sequences: this cannot be used"),
    ],
)
def test_stop_strings_that_a_provider_refuses_are_applied_by_the_verifier(cli, tmp_path, provider, wire, keys, refusal):
    server = provider(wire, **keys)
    server.refusal = lambda body: "END" in str(body) and refusal
    result, sent = run(cli, tmp_path, server)
    assert ("END" in sent, records(tmp_path / "run")["a"]["status"]) == (False, "PROVEN")
    assert "takes no such stop strings" in result.err
    assert stored_receipts(tmp_path / "run", "boot")[0]["hosting"]["left_out"] == {"stop": "http_400"}


def test_a_first_reply_that_begins_with_a_stop_string_does_not_stop_the_run(cli, tmp_path, provider):
    server = provider()
    server.answer = lambda seen: "Yes" if seen.is_episode else "" if "stop" in seen.body else "The end"
    assert '["The"]' in run(cli, tmp_path, server, stop="The")[1]
