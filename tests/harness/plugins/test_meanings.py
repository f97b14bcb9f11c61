"""Every status and reason that a verifier can give has a meaning in plain words."""

import ast
import re
from typing import get_args

import pytest

from studyseal.adapters.wire import reply
from studyseal.harness.plugins import meanings
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.verifiers.agent.design import VARIANTS
from studyseal.harness.verifiers.records import Status
from tests.support import ROOT

SOURCES = ("harness/verifiers", "harness/verifiers/agent", "harness/verifiers/determinism", "harness/verifiers/maths")
HOLDERS = {"reason", "failure", "fault", "ended", "too_short", "uncounted", "AWAITS_OWN", "UNPARSED"}
CARRIERS = {"Unusable", "NoReplyError", "Graded", "set_result"}
# Words that the same code returns or holds for another purpose.
NO_REASONS = {"native", "json", "reply", "ask_user", "route_error", "compared", "stop_sequences", "th"}


def texts(node):
    """The texts that an expression can give."""
    match node:
        case ast.Constant(value=str(text)):
            return [text]
        case ast.IfExp(body=first, orelse=second):
            return texts(first) + texts(second)
        case ast.BoolOp(values=parts) | ast.Tuple(elts=parts):
            return [text for part in parts for text in texts(part)]
    return []


def given_by(node):
    """The expressions in this node that may be a reason."""
    match node:
        case ast.Return(value=value):
            return [value]
        case ast.Assign(targets=[target], value=value) if HOLDERS & set(re.findall(r"\w+", ast.unparse(target))):
            return [value]
        case ast.keyword(arg=name, value=value) if name in HOLDERS:
            return [value]
        case ast.Dict(keys=keys, values=values):
            return [value for key, value in zip(keys, values, strict=True) if texts(key) == ["reason"]]
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=arguments) if name in CARRIERS:
            return arguments
    return []


def test_no_reason_in_the_verifiers_source_lacks_a_meaning_and_no_meaning_is_stale():
    files = [file for folder in (*SOURCES, "adapters/wire", "adapters") for file in (ROOT / folder).glob("*.py")]
    outside = ("transport.py", "direct.py", "command.py", "hosted.py")
    files = [file for file in files if file.parent.name != "adapters" or file.name in outside]
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text())))
    found = {text for node in nodes for value in given_by(node) for text in texts(value)}
    found = {text for text in found if re.fullmatch("[a-z]+(_[a-z]+)*", text)} - NO_REASONS
    found |= {reason for reason, *_ in reply.REASONS} | {f"finished_by_{cause}" for cause, _ in reply.STOPPED_BY}
    reporter = KINDS["determinism"].reporter
    assert sorted(word for word in found if not reporter.meaning(word)) == []
    assert set(meanings.REASONS) - found == set()


def test_each_status_has_a_meaning_and_only_a_proven_claim_is_called_true():
    assert set(meanings.STATUSES) == {*get_args(Status), "unrun"}
    assert [status for status in get_args(Status) if "to be true" in meanings.CLAIM_LABELS[status]] == ["PROVEN"]


def test_each_pattern_and_variant_has_a_meaning():
    patterns = [f"follows_{cause}" for cause in ("cache", "load", "boot", "prefill", "first_request")]
    assert all(map(KINDS["determinism"].reporter.meaning, patterns))
    assert all(map(KINDS["env-leak"].reporter.meaning, VARIANTS))


@pytest.mark.parametrize(
    ("word", "meaning"),
    [
        ("http_503", "the server answered with HTTP 503"),
        ("exit_-9", "the program exited with code -9"),
        ("http_{0}", None),
        ("a_plug_ins_own", None),
    ],
)
def test_a_numbered_reason_is_explained_and_an_unknown_one_is_not_guessed(word, meaning):
    assert meanings.meaning(word) == meaning
