"""Audits of runs whose truth is planted: a toy model writes the replies, and the same or another scores them."""

import json
from contextlib import ExitStack
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import zstandard

import studyseal
from studyseal.harness.compare import audit as auditing
from studyseal.harness.compare.audit import disclosure, find_references
from studyseal.harness.compare.model_options import options_by_label
from studyseal.harness.compare.replicate_original import read_original
from studyseal.harness.evidence.audits import Draw, audit_seal
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.plan import read_header
from studyseal.harness.evidence.shards import Shard
from studyseal.harness.verifiers.audit.draw import draw_samples
from studyseal.harness.verifiers.audit.judge import judge
from studyseal.harness.verifiers.audit.measure import spells
from studyseal.harness.verify.audit import replayed_scores
from studyseal.harness.verify.checks import VerifyOptions
from tests.harness.compare.toy_model import ToyModel
from tests.support import ROOT, SMOL, forge, prompt, report_text, unpacked, write_challenges

PUBLISHED = ROOT / "results/published"
H200_SEAL = "774829fdf1cdcedf7adb7d29a8c536905d2e2afb649619d50e6d8cf149f094a1"


@pytest.fixture
def toy():
    with ExitStack() as stack:
        yield lambda *args, **keys: stack.enter_context(ToyModel(*args, **keys))


@pytest.fixture
def written(cli, tmp_path, out):
    """Runs challenges on a server, and gives the run. `hosted` reaches it as a provider."""

    def write(server, count=8, *, hosted=False, block=None, **top):
        rows = [prompt(f"p{number}", words=1) | {"expected": "1"} for number in range(count)]
        entry = server.entry | ({"adapter": "openai"} if hosted else {})
        study = write_challenges(tmp_path, entry, rows, {"max_tokens": 400, **(block or {})}, **top)
        result = cli("run", study, "--out", out)
        assert result.code == 0, result.err
        return out

    return write


def audited(run, reference, **options):
    result = studyseal.audit(run, model=f"{reference.dialect}/toys/toy", base_url=reference.url, **options)
    assert studyseal.verify(result.attachment).audits[0].models == result.models
    return result.models[0]


def editing(change, only=None):
    """Changes the text of every reply, or of the `only`th, and leaves its tokens and counts."""
    numbers = iter(range(10**6))

    def edit(reply):
        if only in (None, next(numbers)):
            message = reply["choices"][0]["message"]
            message["content"] = change(message["content"])

    return edit


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["vllm", "llamacpp"])
@pytest.mark.parametrize(
    ("writer", "verdict"),
    [
        ({"noise": 0.03}, "consistent"),
        ({"noise": 0.03, "lists_tokens": False}, "consistent"),
        ({"noise": 0.8}, "inconsistent"),
        ({"weights": 1, "lists_tokens": False}, "inconsistent"),
    ],
    ids=["rounding", "rounding, text only", "quantised", "another model, text only"],
)
def test_rounding_is_consistent_and_other_weights_are_not(toy, written, dialect, writer, verdict):
    found = audited(written(toy(**writer), 6, hosted="lists_tokens" in writer), toy(dialect), tokens=200)
    assert (found.verdict, found.logprob_gap is None) == (verdict, "lists_tokens" in writer)
    assert 190 < found.tokens <= 200
    assert (found.first_choice > 0.95) == (verdict == "consistent")


def test_a_reply_that_ended_at_an_unlisted_stop_string_is_not_taken_for_a_shortened_one(toy, written):
    found = audited(written(toy(), 4, block={"stop": [" wa", " wb"]}), toy())
    assert (found.first_choice, list(found.suspects)) == (1, [])


def test_text_that_the_model_split_otherwise_costs_no_margin(toy, written):
    server = toy(lists_tokens=False)
    run = written(server, 40, hosted=True)
    splits = [server.ranked(server.tokenize(f"{number}\n sea"))[0][1] for number in range(50)]
    assert (server.tokenize(" seaweed"), 1 in splits) == ([2], True)
    found = audited(run, toy(), tokens=5000)
    assert (found.verdict, found.first_choice, found.tokens > 40 * 41) == ("consistent", 1, True)


@pytest.mark.parametrize("dialect", ["vllm", "llamacpp"])
@pytest.mark.parametrize(
    ("change", "written_token"),
    [
        (lambda text: text[:30] + text[30:].replace(" w", " not w", 1), " not"),
        (lambda text: text[: text.rindex(" ")], ""),
    ],
    ids=["a word is added", "the end is cut"],
)
def test_one_edited_reply_is_named_though_its_tokens_were_left(toy, written, cli, dialect, change, written_token):
    forge(run := written(toy(length=20), 7), editing(change, only=3))
    assert cli("verify", run).code == 0
    found = audited(run, toy(dialect, length=20))
    assert (found.verdict, [each.written for each in found.suspects]) == ("inconsistent", [written_token])
    assert (found.reason, found.first_choice > 0.9) == (
        "The reference would not have written 1 of the drawn replies.",
        True,
    )


def test_invented_logprobs_under_real_text_are_inconsistent(toy, written):
    def halve(reply):
        for entry in reply["choices"][0]["logprobs"]["content"]:
            entry["logprob"] /= 2

    forge(run := written(toy()), halve)
    found = audited(run, toy())
    assert (found.verdict, found.first_choice, "stored logprobs" in found.reason) == ("inconsistent", 1, True)


@pytest.mark.parametrize(
    ("usage", "message", "finish", "words"),
    [
        ({"prompt_tokens": 1}, {}, "stop", "chat template"),
        ({"prompt_tokens": None}, {}, "stop", "no count of prompt tokens"),
        ({}, {"reasoning_content": "wa"}, "stop", "cannot be tied to tokens"),
        ({"completion_tokens_details": {"reasoning_tokens": 5}}, {}, "stop", "reasoning is hidden"),
        ({}, {}, "length", "written more than the reply shows"),
    ],
)
def test_a_forged_reply_cannot_be_kept_from_the_audit(toy, written, usage, message, finish, words):
    numbers = iter(range(8))

    def edit(reply):
        if next(numbers) == 3:
            [choice], reply["usage"] = reply["choices"], reply["usage"] | usage
            choice |= {"message": {"content": choice["message"]["content"][:9], **message}, "finish_reason": finish}

    forge(run := written(toy()), edit)
    found = audited(run, toy())
    assert (found.verdict, words in found.reason) == ("inconclusive", True)


def test_a_near_tie_between_a_word_and_its_start_costs_only_that_tie(toy, written, monkeypatch):
    ranked = ToyModel.ranked

    def opening_with(order):
        """It opens with " sea" or " seaweed", and never writes "weed" by itself."""

        def rank(self, ids):
            others = [(logprob - 5, id_) for logprob, id_ in ranked(self, ids) if id_ > 2]
            return (
                [*zip((-0.7, -0.71), order, strict=True), *others]
                if self.texts[ids[-1]] == "\n"
                else [(logprob + 5, id_) for logprob, id_ in others]
            )

        return rank

    monkeypatch.setattr(ToyModel, "ranked", opening_with((2, 0)))
    run = written(toy(lists_tokens=False), 4, hosted=True)
    monkeypatch.setattr(ToyModel, "ranked", opening_with((0, 2)))
    found = audited(run, toy())
    assert (found.verdict, found.largest_margin) == ("consistent", 0.01)


def test_another_split_that_opens_with_the_second_choice_costs_only_that_tie(toy, written, monkeypatch):
    ranked = ToyModel.ranked

    def opening_with(order):
        """It opens with " wa", or with " sea" and then "weed", and never with " seaweed"."""

        def rank(self, ids):
            first = {"\n": order, " sea": (1, 3)}.get(self.texts[ids[-1]], ())
            others = [(logprob - 5 * bool(first), id_) for logprob, id_ in ranked(self, ids) if id_ > 3]
            return [*zip((-0.7, -0.71), first, strict=False), *others]

        return rank

    monkeypatch.setattr(ToyModel, "ranked", opening_with((0, 3)))
    run = written(toy(lists_tokens=False), 4, hosted=True)
    monkeypatch.setattr(ToyModel, "ranked", opening_with((3, 0)))
    found = audited(run, toy())
    assert (found.verdict, found.largest_margin) == ("consistent", 0.01)


@pytest.mark.parametrize("dialect", ["vllm", "llamacpp"])
def test_white_space_that_a_provider_trims_is_put_back(toy, written, dialect):
    forge(run := written(toy(lists_tokens=False, length=20), 7, hosted=True), editing(str.strip))
    found = audited(run, toy(dialect, length=20))
    assert (found.verdict, found.first_choice) == ("consistent", 1)


CALL = (
    '<tool_call>\n{"name": "shell", "arguments": {"command": "ls\\nrm -r caf\\u00e9", "n": 1}}\n</tool_call><|im_end|>'
)


@pytest.mark.parametrize(
    ("spelt", "fields", "fits"),
    [
        ("<think>Maybe 17? No.</think>\n42<|im_end|>", {"reasoning": "Maybe 17? No.", "content": "42"}, True),
        ("<think>Maybe 17? No.</think>\n42<|im_end|>", {"reasoning": "Maybe 17? No.", "content": "17"}, False),
        (CALL, {"tool_calls": [("shell", json.dumps({"command": "ls\nrm -r café", "n": 1}))]}, True),
        (CALL, {"tool_calls": [("shell", json.dumps({"command": "ls", "n": 1}))]}, False),
        (CALL, {"tool_calls": [("shell", json.dumps({"command": "ls\nrm -r café", "n": 9}))]}, False),
        ("42\nQ: and", {"content": "42"}, True),
        ("42\nQ: and", {"content": "4"}, False),
        ("Hi \ufffd", {"content": "Hi"}, True),
    ],
)
def test_listed_tokens_count_only_if_they_spell_all_of_the_reply(spelt, fields, fits):
    reply = SimpleNamespace(**{"content": "", "reasoning": "", "tool_calls": ()} | fields)
    assert spells(spelt, reply, ["Q:"]) == fits


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({"args": ("--enforce-eager", "--max-model-len", "4096")}, "inconsistent"),
        ({"args": ("--quantization", "fp8")}, "inconclusive"),
        ({"env": {"LLAMA_ARG_CACHE_TYPE_K": "q4_0"}}, "inconclusive"),
    ],
)
def test_an_engine_setting_that_a_launched_reference_lacks_is_a_doubt(toy, written, changes, verdict):
    path = studyseal.audit(run := written(toy(weights=1), 4), base_url=toy().url).attachment
    draw, header = Draw(**json.loads((path / "seal.json").read_bytes())["predicate"]), read_header(RunFolder(run))
    [sample] = (samples := draw_samples(RunFolder(run), header, draw)).values()
    [(reference, found)] = replayed_scores(path, samples, draw).values()
    launched = reference.model_copy(update={"machine": {"cores": 2}})
    assert judge(header.models[0].model_copy(update=changes), sample, launched, found).verdict == verdict


def test_each_audit_draws_afresh_and_reaches_the_end_of_a_long_reply(toy, written):
    run, reference = written(toy(length=300), 3), toy(length=300)
    results, seeds = [], "01234567"
    with pytest.MonkeyPatch.context() as patch:
        for seed in seeds:
            patch.setattr(auditing.secrets, "token_hex", lambda _, seed=seed: seed)
            results.append(studyseal.audit(run, base_url=reference.url, tokens=100, out=run.parent / seed).models[0])
    assert {each.tokens for each in results} == {100}
    assert len({tuple(ids) for ids in reference.asked}) > 4
    assert max(map(len, reference.asked)) > 300
    assert len({studyseal.audit(run, base_url=reference.url, tokens=1).attachment for _ in range(2)}) == 2


@pytest.mark.parametrize(
    ("study", "words"),
    [
        ({"sampling": {"temperature": 0.7}}, "temperature above 0"),
        ({"sampling": {"frequency_penalty": 0.5}}, "a penalty"),
        ({"extra_body": {"response_format": {"type": "json_object"}}}, "a schema"),
        ({"extra_body": {"chat_template_kwargs": {"name": "private-1"}}}, "withheld value"),
    ],
)
def test_replies_that_need_not_be_first_choices_are_inconclusive_without_an_engine(toy, written, cli, study, words):
    result = cli("audit", written(toy(weights=1), 4, **study), "--json")
    assert (result.code, result.json["verdict"], words in result.json["models"][0]["reason"]) == (
        1,
        "inconclusive",
        True,
    )


def test_too_few_tokens_and_an_unknown_template_are_never_inconsistent(toy, written):
    run = written(toy(weights=1))
    few, other = audited(run, toy(), tokens=99), audited(run, toy(template="a longer one"))
    assert (few.verdict, few.reason) == ("inconclusive", "Too few tokens were scored: 99, and a verdict needs 100.")
    assert (other.verdict, other.tokens, "chat template" in other.reason) == ("inconclusive", 0, True)
    assert (few.could_tell, "another model" in few.could_not_tell) == ((), True)


@pytest.mark.parametrize("how", ["counted", "uncounted", "stripped"])
def test_hidden_reasoning_is_inconclusive(toy, written, how):
    writer, reference = toy(lists_tokens=False, weights=1), toy()
    writer.thinks = reference.thinks = how == "stripped"

    def hide(reply):
        reply["usage"]["completion_tokens"] += 50 * (how != "stripped")
        reply["usage"] |= {"completion_tokens_details": {"reasoning_tokens": 50 * (how == "counted")}}

    forge(run := written(writer, hosted=True), hide)
    found = audited(run, reference)
    assert (found.verdict, "reasoning" in found.reason) == ("inconclusive", True)


def test_a_template_that_writes_the_date_is_taken_back_to_the_runs_day(toy, written, monkeypatch):
    run = written(toy(template=f"{datetime.now(UTC):%d %b %Y}"))
    later, described = "2099-12-31", auditing._described
    monkeypatch.setattr(auditing, "_described", lambda *given: described(*given).model_copy(update={"day": later}))
    assert audited(run, toy(template="31 Dec 2099")).verdict == "consistent"


def test_a_penalty_that_servers_apply_unasked_is_a_doubt_and_no_finding(toy, written, monkeypatch):
    run, described = written(toy(weights=1), hosted=True), auditing._described
    monkeypatch.setattr(auditing, "_described", lambda *given: described(*given).model_copy(update={"penalty": 1.1}))
    found = audited(run, toy())
    assert (found.verdict, "`repetition_penalty: 1`" in found.reason) == ("inconclusive", True)


def test_verify_the_report_and_the_card_show_the_audit_and_a_published_run_keeps_it(toy, written, cli, tmp_path):
    run = written(toy(weights=1))
    (run / "report.html").write_text("The page from before the audit.")
    result = cli("audit", run, "--base-url", toy().url)
    assert (result.code, result.out.endswith("INCONSISTENT\n"), "a forger who runs the real" in result.out) == (
        1,
        True,
        True,
    )
    published = tmp_path / "published"
    assert cli("publish", run, "--to", published).code == 0
    [attachment] = published.glob("attachments/*")
    verified = cli("verify", published)
    assert (verified.code, f"{attachment.name} says inconsistent" in verified.out) == (0, True)
    assert cli("gate", published).code == 0
    for text in (report_text(run), (published / "README.md").read_text()):
        assert ("inconsistent" in text, "Suspect: p" in text, "forger who runs the real" in text) == (True,) * 3
    for command, *options in (["tables"], ["report"], ["export", "--format", "inspect", "--out", "logs"]):
        assert "is an audit" in cli(command, attachment, *options).err
    for command in ("rescore", "show", "audit"):
        assert "is an attachment. Name the run that holds it" in cli(command, attachment).err


@pytest.mark.parametrize(
    ("part", "words"),
    [
        ("unsealed", "does not match its seal.json"),
        ("verdict", "audit.json is not what its receipts give"),
        ("seed", "does not score the replies that its seed draws"),
        ("dropped", "does not score the replies that its seed draws"),
        ("garbage", "cannot be relied on"),
        ("run", "cites another run's seal"),
    ],
)
def test_an_audit_that_was_changed_fails_verify_even_when_resealed(toy, written, cli, part, words):
    run = written(toy(weights=1))
    path = studyseal.audit(run, base_url=toy().url, tokens=150).attachment
    draw, lines = (
        Draw(**json.loads((path / "seal.json").read_bytes())["predicate"]),
        list(Shard(path / "receipts.jsonl.zst")),
    )
    if part in ("unsealed", "verdict"):
        (path / "audit.json").write_text((path / "audit.json").read_text().replace("inconsistent", "consistent"))
    if part in ("dropped", "garbage"):
        (path / "receipts.jsonl.zst").write_bytes(
            zstandard.compress(b"".join(lines[:-1]) + b"[]\n" * (part == "garbage"))
        )
    changes = {"seed": {"seed": "chosen"}, "run": {"run_seal_sha256": "0" * 64}}.get(part, {})
    if part != "unsealed":
        (path / "seal.json").write_bytes(audit_seal(path, draw.model_copy(update=changes)))
    for result in (cli("verify", run), cli("verify", path)):
        assert (result.code, words in result.out) == (1, True)


def test_a_reference_that_fails_leaves_nothing_attached(toy, fake, written, cli, monkeypatch):
    run, reference = written(toy()), toy()
    monkeypatch.setattr(reference, "serve", lambda path, body: (400, {"error": "the context is too short"}))
    result = cli("audit", run, "--base-url", reference.url)
    assert ("the context is too short" in result.err, list(run.glob("attachments/*"))) == (True, [])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ((), "nothing was run"),
        (("--base-url", "http://127.0.0.1:9/v1"), "--base-url needs --model"),
        (("--model", "openai/gpt"), "needs an engine that scores tokens"),
        (("--model", "toy"), "write ADAPTER/MODEL"),
        (("--tokens", "0"), "--tokens takes a whole number from 1"),
        (("--model", "llamacpp/./run/logs"), "is inside the run"),
    ],
)
def test_what_cannot_be_audited_as_asked_is_refused_before_anything_starts(toy, written, cli, options, words):
    result = cli("audit", run := written(toy(), 1, hosted=True), *options)
    assert (result.code, words in result.err, (run / "attachments").exists()) == (2, True, False), result.err


def test_a_run_that_does_not_verify_is_not_audited(toy, written, cli):
    (run := written(toy(), 1)).joinpath("records.jsonl").write_text("")
    assert "does not verify, so it is not audited" in cli("audit", run).err


@pytest.mark.parametrize(
    ("name", "visible", "engine", "dtype"),
    [
        ("causes-llamacpp-cpu", "1", "llamacpp", "q8_0"),
        ("causes-vllm-cpu", "", "llamacpp", "f32"),
        ("cache-invariant-triton-vllm-h200", "1", "vllm", None),
    ],
)
@pytest.mark.usefixtures("gpus")
def test_the_reference_has_the_runs_commit_and_quantisation_and_none_of_its_programs(
    tmp_path, monkeypatch, name, visible, engine, dtype
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    original = read_original(PUBLISHED / name, VerifyOptions())
    references = find_references(original, original.boots, options_by_label({}, original), tmp_path)
    [model] = [found.model for found in references.values()]
    assert (model.adapter, model.dtype, model.name, model.revision) == (engine, dtype, *SMOL.values())
    assert (model.executable, model.args, model.env, list(disclosure(references))) == (None, (), {}, [])


@pytest.mark.slow
def test_the_archived_gpu_run_verifies_and_carries_an_audit_on_llamacpp(tmp_path):
    checked = studyseal.verify(unpacked(PUBLISHED / "causes-vllm-h200.tar.xz", tmp_path))
    assert (checked.passed, checked.seal_sha256) == (True, H200_SEAL)
    [audit] = checked.audits
    assert {(each.verdict, each.reference.endswith("on llama.cpp")) for each in audit.models} == {("consistent", True)}
