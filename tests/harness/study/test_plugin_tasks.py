"""What planning says of a plug-in's tasks when no episode can be made of them."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from studyseal.adapters.errors import PluginError
from studyseal.harness.errors import InputError
from studyseal.harness.plugins.kind import Block, Kind, Task
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.study.plan import resolve
from studyseal.harness.study.schema import load_study

MESSAGES = [{"role": "user", "content": "Hello"}]
GOOD = Task("hello", {"messages": MESSAGES, "max_tokens": 4}, {"pair": (1, {"a": None})}, "hello")
SOURCE = "`greeting`, from the plug-in greeter 1.0, "
NOT_JSON = "its `design` cannot be stored as JSON"


@pytest.fixture
def plan_of(monkeypatch):
    def planned(give, **keys):
        class Greetings(Block):
            def tasks(self, folder):
                return give()

        class Greeting(Kind):
            block = Greetings

            def judge(self, attempt, cited, rules):
                raise AssertionError("planning judges nothing")

        monkeypatch.setitem(KINDS._loaded, "greeting", Greeting())
        monkeypatch.setitem(KINDS._sources, "greeting", ("greeter", "1.0"))
        model = {"adapter": "command", "model": "m", "executable": "cat"}
        return resolve(load_study({"name": "s", "models": [model], "episodes": [{"kind": "greeting"}], **keys})).plan

    return planned


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"task_id": 7}, "its `task_id` is not text"),
        ({"unit": None}, "its `unit` is not text"),
        ({"seed_offset": "1"}, "its `seed_offset` is not a whole number"),
        ({"design": None}, "its `design` is not a dict"),
        ({"request": None}, "its `request` is not a dict"),
        *(({"design": {"a": value}}, NOT_JSON) for value in ({1}, Path(), float("nan"), "\ud800", [{1: 2}])),
        ({"design": {1: 1, "a": 2}}, f"{NOT_JSON} (a key is not text)"),
        *(
            ({"request": {"messages": messages, "max_tokens": 4}}, "its `request` needs `messages`")
            for messages in (None, [], "Hello", ["Hello"], [{"role": "user"}])
        ),
        ({"request": {"messages": MESSAGES}}, "its `request` needs `max_tokens`"),
        *(
            ({"request": {"messages": MESSAGES, "max_tokens": most}}, "its `request` needs `max_tokens`")
            for most in (0, "4", 4.0, True)
        ),
    ],
)
def test_a_malformed_task_is_refused_with_its_kind_its_name_and_the_cause(plan_of, changes, problem):
    bad = replace(GOOD, **{"task_id": "bad"} | changes)
    with pytest.raises(PluginError, match=re.escape(f"{SOURCE}gave task 2 ({bad.task_id}), but {problem}")):
        plan_of(lambda: [GOOD, bad])


@pytest.mark.parametrize(
    ("give", "problem"),
    [
        (list, "gave no tasks"),
        (lambda: [vars(GOOD)], "gave task 1, but it is not a `Task`"),
        (lambda: [GOOD, replace(GOOD, unit="other")], "gave the task hello twice"),
        (lambda: ({}[key] for key in ["gone"]), f"failed in `tasks`: KeyError('gone'), at {__file__} line"),
        (lambda: None, "failed in `tasks`: TypeError"),
    ],
)
def test_tasks_that_are_missing_repeated_or_raise_name_the_plugin(plan_of, give, problem):
    with pytest.raises(PluginError, match=re.escape(SOURCE + problem)):
        plan_of(give)


def test_a_seed_offset_tells_tasks_apart_only_where_a_seed_is_sent(plan_of):
    samples = [GOOD, replace(GOOD, seed_offset=1)]
    assert len(plan_of(lambda: samples).episodes) == 2
    with pytest.raises(PluginError, match="gave the task hello twice"):
        plan_of(lambda: samples, sampling={"seed": None})


def test_a_plugins_own_message_about_the_users_data_is_kept(plan_of):
    def refuse():
        raise InputError("words.txt is empty.")

    with pytest.raises(InputError, match=r"^words\.txt is empty\.$"):
        plan_of(refuse)
