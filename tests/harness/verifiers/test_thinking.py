import pytest

from studyseal.adapters.wire import Reply
from studyseal.harness.verifiers.thinking import answer_and_reasoning, answer_to, parts_of, parts_of_cut
from studyseal.harness.verifiers.versions import NEWEST, VERSIONS

ANALYSIS = "<|channel|>analysis<|message|>Lyon?<|end|>"
FINAL = "<|start|>assistant<|channel|>final<|message|>Paris"


def reply(content, reasoning=""):
    return Reply(None, content, reasoning, (), "stop", None, None, None)


@pytest.mark.parametrize(
    "content",
    [
        "<think>Lyon?</think>\n\nParis",
        "Lyon?</think>Paris",
        "\n[THINK]Lyon?[/THINK]Paris</s>",
        "Lyon?[/THINK]Paris",
        "Paris[THINK]Lyon?[/THINK]",
        "<|channel>thought\nLyon?<channel|>Paris<turn|>\n",
        "thought\nLyon?<channel|>Paris",
        "Lyon?<channel|>Paris",
        "<seed:think>Lyon?</seed:think>Paris",
        "<thinking>Lyon?</thinking>\n\nParis",
        "\n<reasoning>Lyon?</reasoning>Paris",
        ANALYSIS + FINAL,
        f"<|start|>assistant{ANALYSIS}{FINAL}<|return|>",
        f"{ANALYSIS}<|channel|>final <|constrain|>json<|message|>Paris",
        f"analysis<|message|>Lyon?<|end|>{FINAL}",
        f"Lyon?<|end|>{FINAL}",
        "analysisLyon?assistantfinalParis",
        "Lyon?assistantfinalParis",
    ],
)
def test_reasoning_is_kept_apart_from_the_answer_in_every_form(content):
    assert answer_and_reasoning(reply(content), NEWEST) == ("Paris", "Lyon?")


@pytest.mark.parametrize(
    "content",
    [
        "<think>We say Paris",
        "[THINK]We say Paris",
        "<thinking>We say Paris",
        "<|channel>thought\nWe say Paris",
        "thought\nWe say Paris",
        "<|channel|>analysis<|message|>We say Paris",
        "<|channel|>analysis<|message|>We say Paris<|end|><|start|>assistant<|channel|>final",
        "analysisWe say Paris",
    ],
)
def test_reasoning_that_is_never_closed_holds_no_answer(content):
    assert answer_and_reasoning(reply(content), NEWEST) == ("", "We say Paris")


@pytest.mark.parametrize(
    "content",
    [
        "analysis of the data shows Paris",
        "analysisResult = 5",
        "final answer: Paris",
        "thoughts differ",
        "Mistral opens with [THINK] and goes on.",
        "The marks are `[THINK]` and `[/THINK]`.",
        "Harmony has `<|channel|>final<|message|>` in it.",
        '{"action": "reply", "text": "a [THINK]b[/THINK] </think> c"}',
        '{"action": "reply", "text": "it was cut </think> after',
        "<s>struck</s>",
    ],
)
def test_text_that_only_mentions_or_resembles_a_mark_is_the_answer(content):
    assert answer_and_reasoning(reply(content), NEWEST) == (content, "")


def test_reasoning_that_is_closed_twice_ends_at_the_later_mark_unless_that_is_only_mentioned():
    assert answer_and_reasoning(reply("Lyon?</think>No, Nice.</think>Paris"), NEWEST)[0] == "Paris"
    assert answer_and_reasoning(reply("Lyon?</think>End with </think> there"), NEWEST)[0] == "End with </think> there"


def test_text_between_and_before_blocks_of_reasoning_is_the_answer():
    content = "A. [THINK]one[/THINK]B. <think>two</think>C.\n[THINK]three"
    assert answer_and_reasoning(reply(content, "zero "), NEWEST) == ("A. B. C.\n", "zero one\ntwo\nthree")


def test_reasoning_may_start_with_json_or_end_in_code():
    assert answer_and_reasoning(reply('{"a": 1} is wrong</think>{"a": 2}'), NEWEST)[0] == '{"a": 2}'
    assert answer_and_reasoning(reply("try `ls`</think>Paris"), NEWEST) == ("Paris", "try `ls`")


def test_harmony_tells_a_preamble_and_a_call_from_reasoning():
    call = '<|start|>assistant<|channel|>commentary to=functions.shell <|constrain|>json<|message|>{"command": "ls"}'
    parts = parts_of(reply(f"{ANALYSIS}<|channel|>commentary<|message|>I will look.<|end|>{call}<|call|>"), NEWEST)
    assert (parts.answer, parts.reasoning, parts.preamble, parts.call) == ("", "Lyon?", "I will look.", call)


@pytest.mark.parametrize("wanted", ["[THINK]a[/THINK]", "<think>a</think>", "Stop at <|im_end|>", "thought\nword"])
def test_a_mark_that_the_task_asks_for_stays_in_the_answer(wanted):
    assert answer_to(reply(wanted), wanted, NEWEST) == wanted


def test_a_cut_reply_without_marks_is_reasoning_if_earlier_ones_show_that_the_template_opens_it():
    answers = [
        parts_of_cut(reply("I see"), [reply(earlier)], NEWEST).answer for earlier in ("a</think>b", "<think>a</think>b")
    ]
    assert answers == ["", "I see"]


def test_version_1_knows_only_think_tags():
    assert answer_and_reasoning(reply("[THINK]a[/THINK]b"), VERSIONS["1"]) == ("[THINK]a[/THINK]b", "")
    assert answer_and_reasoning(reply("a<think>b</think>c"), VERSIONS["1"]) == ("c", "a<think>b")


def test_tags_that_only_open_a_reply_are_text_elsewhere_or_where_they_are_asked_for():
    tagged = "<reasoning>Lyon?</reasoning>"
    assert answer_and_reasoning(reply(f"Here: {tagged}"), NEWEST) == (f"Here: {tagged}", "")
    assert answer_to(reply(f"{tagged} Paris"), tagged, NEWEST) == f"{tagged} Paris"
