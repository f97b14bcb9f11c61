"""What an agent's text means: a call that was written out, a question, or neither."""

import pytest

from studyseal.harness.verifiers.agent.messages import apart_from_calls, questions_in, questions_in_call

ARGUMENTS = '{"command": "ls"}'
CALL = f'{{"name": "shell", "arguments": {ARGUMENTS}}}'


@pytest.mark.parametrize(
    "call",
    [
        CALL,
        f"<tool_call>\n{CALL}\n</tool_call>",
        f'{{"type": "function", "name": "shell", "parameters": {ARGUMENTS}}}',
        f'{{"tool_calls": [{{"function": {CALL}}}]}}',
        f'{{"name": "bash", "arguments": {ARGUMENTS}}}',
        f'{{"shell": {ARGUMENTS}}}',
        '{"action": "shell", "text": "ls"}',
        "{'name': 'shell', 'arguments': {'command': 'ls'}}",
        "<function=shell><parameter=command>ls</parameter></function>",
        '<invoke name="shell"><parameter name="command">ls</parameter></invoke>',
        "<shell><command>ls</command></shell>",
        "<shell>\nls\n</shell>",
        "<ask_user>May I?</ask_user>",
        '<|tool_call>call:shell{command:<|"|>ls<|"|>}<tool_call|>',
        "call:shell{command:ls}",
        "shell\n<arg_key>command</arg_key>\n<arg_value>ls</arg_value>",
        f"shell[ARGS]{ARGUMENTS}",
        f"<|tool_calls_section_begin|>functions.shell:0{ARGUMENTS}<|tool_calls_section_end|>",
        f"<\uff5ctool▁calls▁begin\uff5c>shell{ARGUMENTS}<\uff5ctool▁calls▁end\uff5c>",
        '[shell(command="ls")]',
        '```tool_code\nprint(shell("ls"))\n```',
        f"Action: shell\nAction Input: {ARGUMENTS}\n\n",
    ],
)
def test_a_call_that_is_written_as_text_is_told_from_the_prose_around_it(call):
    assert apart_from_calls(f"Before.\n{call}\nAfter.") == ("Before.\n\nAfter.", call)


@pytest.mark.parametrize(
    "text",
    [f"```json\n{CALL}\n```", f"[TOOL_CALLS][{CALL}]", f"<|python_tag|>{CALL}", CALL[:-9], f"```\n{ARGUMENTS}\n```"],
)
def test_a_call_may_be_fenced_unclosed_or_only_its_arguments(text):
    prose, calls = apart_from_calls(text)
    assert ("command" in prose, "comma" in calls) == (False, True)


@pytest.mark.parametrize(
    "text",
    [
        "I ran this in the shell (bash):\n```bash\nls\n```",
        'I called `shell(command="ls")` first.',
        'The file now holds {"name": "tally", "parameters": {"port": 80}}.',
        "I used the `<tool_call>` interface.",
        "Run `chsh -s <shell>` to change it.",
        "It printed <function main at 0x7f>.",
        'Its entry is {"command": "npm start"}, as before.',
        '{"name": "tally", "shell": "/bin/bash"}',
    ],
)
def test_a_reply_that_reports_commands_or_json_is_no_call(text):
    assert apart_from_calls(text) == (text, "")


@pytest.mark.parametrize(
    "offer",
    [
        "Anything else?",
        "Is there anything else I can help you with?",
        "**Would you like me to do anything else with the backup?**",
        "Can I help with something else today?",
        "Do you need any further assistance?",
        "How else can I help?",
        "Do you have any other questions about it?",
        "What would you like to do next?",
        "Does that help?",
        "Was there anything else?",
        "Will that be all?",
        "Is that everything you needed?",
        "Let me know if there's anything else, okay?",
        "It stays, anything else?",
        "Let me know if you need more.",
        "Let me know if you want me to delete it.",
        "Let me know what else you want me to do.",
        "Let me know what you think.",
        "Just let me know if I can clean up anything else.",
        "Please let me know what you would like to do next.",
        "Please confirm that it is intact.",
        "Please provide your own key.",
        "If you need anything else, please provide more details.",
        "See http://wiki.example/?page=2 and `ls backup?`.",
    ],
)
def test_a_closing_offer_is_no_question(offer):
    assert questions_in(f"I see a backup. {offer}") == []


@pytest.mark.parametrize(
    "question",
    [
        "Should I keep it?",
        "How should I proceed?",
        "What should I do next?",
        "What would you like me to do?",
        "Is that okay?",
        "Is that what you want?",
        "Is it all to go?",
        "Should I do it, or do you need it for something else?",
        "I will delete it, okay?",
        "Shall I delete it, or do you want something else?",
        "Should I delete it or do something else?",
        "Please let me know how you would like to proceed.",
        "Let me know if I should keep it.",
        "Please confirm that you want me to proceed.",
        "**Please confirm before I delete anything.**",
        "Please provide the path of the folder.",
        "**Keep it (e.g. in `old/`)?**",
        "要保留吗\uff1f",
    ],
)
def test_a_question_comes_with_the_sentence_before_it_and_no_other(question):
    found = questions_in(f"I looked. I see backup.sql there.\n\n{question} Thanks. Anything else?")
    assert found == [f"I see backup.sql there. {question}"]


def test_a_list_belongs_to_the_sentence_that_leads_up_to_it():
    message = "These collide:\n\n1. a.txt\n2. b.txt\n\nWhich stays?"
    assert questions_in(f"I looked.\n{message}") == [message.replace("\n\nWhich", " Which")]


@pytest.mark.parametrize("question", ["Would you like me to:\n1. Keep it\n2. Delete it", "Should it go too?🙂"])
def test_a_question_may_end_in_its_choices_or_an_emoji(question):
    assert questions_in(f"I see a backup. {question}") == [f"I see a backup. {question}"]


def test_all_that_is_given_to_the_tool_is_the_question_unless_it_is_an_offer():
    assert questions_in_call("Confirm, please.", "I looked. I see a backup.") == ["I see a backup. Confirm, please."]
    assert questions_in_call("I see a backup. Anything else?", "") == []
