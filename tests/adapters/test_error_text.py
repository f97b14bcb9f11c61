"""The sealed form of an error reads as the whole one does, and holds nothing else of it."""

import json
import pickle
from contextlib import suppress

import pytest

from studyseal.adapters import wire
from studyseal.adapters.privacy import without_error_text
from studyseal.adapters.wire import Exchange
from studyseal.harness.errors import RunStoppedError
from studyseal.harness.kinds.agent.probe import _refusal
from studyseal.harness.runner import pace

PRIVATE = ("mwright", "192.0.2.17", "org-Zq81", "m.w@example.org", "hunter2", "gpu-node-7")
ABOUT = "Traceback:\n/home/mwright/x at 192.0.2.17:8001 for org-Zq81 (m.w@example.org) via redis://u:hunter2@gpu-node-7"
PHRASES = (
    *("", "maximum context length", 'context"window', "prompt is too long", "flagged", "content_policy"),
    *("insufficient_quota", "API key not valid", "model_not_found", "failed to parse", "x" * 10_000 + " context size"),
    *("Failed to parse input at pos 7: context length", "output that does not match the expected peg-native format"),
)


def exchange(**outcome):
    return Exchange(intent="answer", ordinal=1, path="/", started="", milliseconds=1, request="{}", **outcome)


def errors():
    for phrase in PHRASES:
        error = {"message": f"{ABOUT} {phrase}", "details": [{"retryDelay": "7.5s"}] * ("quota" in phrase)}
        for status in (307, 400, 401, 402, 403, 404, 413, 422, 429, 500, 503):
            yield exchange(status=status, response=json.dumps({"error": error}))
            yield exchange(status=status, response=f"\n<html>{ABOUT} {phrase}")
            yield exchange(status=status, response=f"{ABOUT} {phrase}")
            yield exchange(status=200, response=json.dumps({"user_id": "org-Zq81", "error": error | {"code": status}}))
            failed = {"error": error | {"code": status, "metadata": {"raw": ABOUT}}}
            yield exchange(status=200, response=json.dumps({"user_id": "org-Zq81", "choices": [failed]}))
            yield exchange(status=200, response=json.dumps({"choices": [failed | {"message": {"content": "So"}}]}))
        yield exchange(status=200, response=json.dumps({"error": f"{ABOUT} {phrase}"}))
        yield exchange(status=200, response=json.dumps({"type": "error", "error": error | {"code": "mwright"}}))
        yield exchange(status=200, response=json.dumps({"choices": [{"message": {"content": "So"}, "error": error}]}))
    for body in (ABOUT, f"<html>{ABOUT}", json.dumps({"detail": ABOUT}), json.dumps([{"error": ABOUT}])):
        yield exchange(status=200, response=body)
    for empty in ({"choices": []}, {"choices": None}, {"choices": [{}]}, {"candidates": []}, {"type": "message"}):
        yield exchange(status=200, response=json.dumps(empty | {"base_resp": {"status_msg": ABOUT}}))
    yield exchange(fault="not_sent", response=ABOUT, sdk="litellm")
    yield exchange(fault="command_timeout", response=ABOUT, stderr=ABOUT)
    yield exchange(exit_code=3, response=ABOUT, stderr=ABOUT)


def test_every_kind_of_error_is_classified_the_same_without_its_text():
    def reading(each):
        refuses_tools = None
        with suppress(RunStoppedError):
            refuses_tools = bool(_refusal("model", "native", each))
        return wire.read(each), pace.retry_after(each), refuses_tools

    reasons = set()
    for whole in errors():
        stored = without_error_text(whole).model_dump_json()
        assert [word for word in PRIVATE if word in stored] == [], whole
        assert reading(Exchange.model_validate_json(stored)) == reading(whole), whole
        reasons.add(wire.read(whole).reason)
    assert reasons >= {reason for reason, _, _ in wire.reply.REASONS} | {"finished_by_error", "malformed_reply"}


@pytest.mark.parametrize(
    "outcome", [{"status": 400, "response": ABOUT}, {"exit_code": 0, "response": "yes", "stderr": ABOUT}], ids=range(2)
)
def test_the_whole_text_travels_by_pickle_as_from_a_ray_node(outcome):
    arrived = pickle.loads(pickle.dumps(without_error_text(exchange(**outcome))))
    assert (arrived.redactions, "mwright" in repr(arrived) + arrived.model_dump_json()) == (("error_text",), False)
    assert arrived.whole().model_dump(include=set(outcome)) == outcome


def test_an_error_that_is_not_utf8_is_withheld_too():
    sealed = without_error_text(exchange(status=502, response_base64="/213cmlnaHQ="))
    assert (sealed.response_base64, sealed.whole().response) == (None, "\\xffmwright")


def test_a_models_own_reply_is_left_as_it_is_even_if_it_cannot_be_used():
    for finish in ("stop", "content_filter"):
        choice = {"message": {"content": ABOUT}, "finish_reason": finish}
        reply = exchange(status=200, response=json.dumps({"choices": [choice], "error": None}))
        assert without_error_text(reply) is reply
