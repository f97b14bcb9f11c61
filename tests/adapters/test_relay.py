"""How an agent program's request is rewritten, and where it goes. Nothing is sent."""

from pathlib import Path

import pytest

from studyseal.adapters import providers
from studyseal.adapters.contract import ADAPTERS, Model
from studyseal.adapters.privacy import Redactor
from studyseal.adapters.relay import AgentCall, Upstream, rewritten
from studyseal.adapters.transport import Call
from studyseal.adapters.withheld import Withheld

TEXT, PICTURE = {"type": "text", "text": "See http://files.test/a"}, "data:image/png;base64,AAAA"
FAR = "http://files.test/a"
PLANNED = {"messages": [], "max_tokens": 4000, "temperature": 0.0}


def rewrite(format_, body, request=PLANNED, provider="gateway", fields=None, intent="turn"):
    upstream = Upstream(None, "", "", {}, Redactor([], ""), Withheld(), provider, fields or {})
    return rewritten(AgentCall(format_, body, request), request, upstream, intent)


def test_a_chat_request_loses_what_would_spend_more_or_fetch_and_says_so():
    pictures = [{"type": "image_url", "image_url": {"url": url}} for url in (FAR, PICTURE)]
    own = {"type": "function", "function": {"name": "get", "parameters": {"url": FAR}}}
    extra = {"n": 8, "web_search_options": {}, "id_slot": 1, "service_tier": "priority", "max_completion_tokens": 9}
    asked = {"messages": [{"content": [TEXT, *pictures]}], "tools": [{"type": "openrouter:web_search"}, own]}
    body, relayed = rewrite("chat", asked | extra | {"temperature": 1})
    assert body == PLANNED | {"messages": [{"content": [TEXT, pictures[1]]}], "tools": [own]}
    assert relayed.replaced == extra | {
        "temperature": 1,
        "messages.0.content.1": pictures[0],
        "tools.0": asked["tools"][0],
    }
    assert set(relayed.changed) == {*relayed.replaced, "max_tokens"}


def test_a_responses_request_loses_the_providers_tools_and_its_stored_state():
    own, remote = {"type": "function", "name": "f"}, {"type": "mcp", "server_url": FAR}
    asked = {
        "input": [
            {"type": "item_reference", "id": "msg_1"},
            {"role": "user", "content": [{"type": "input_file", "file_url": FAR}, {"file_id": "file-1"}, TEXT]},
            {"type": "additional_tools", "tools": [remote, own]},
        ],
        "tools": [{"type": "web_search"}, {"type": "shell"}, {"type": "namespace", "tools": [own, remote]}],
        "background": True,
        "store": True,
        "previous_response_id": "resp_1",
        "reasoning": {"summary": "auto"},
    }
    body, relayed = rewrite("responses", asked, PLANNED | {"seed": 1, "reasoning_effort": "low"})
    assert body == {
        "input": [{"role": "user", "content": [TEXT]}, {"type": "additional_tools", "tools": [own]}],
        "tools": [{"type": "namespace", "tools": [own]}],
        "store": False,
        "max_output_tokens": 4000,
        "temperature": 0,
        "reasoning": {"summary": "auto", "effort": "low"},
    }
    assert relayed.not_applied == ("seed",)


def test_an_anthropic_request_keeps_a_tools_arguments_but_no_document_to_fetch_and_no_cache_mark_when_cold():
    call = {"type": "tool_use", "input": {"url": FAR, "cache_control": 1}}
    result = {"type": "tool_result", "content": [{"type": "document", "source": {"type": "url", "url": FAR}}, TEXT]}
    mark = {"cache_control": {"type": "ephemeral"}}
    asked = {
        "messages": [{"content": [call | mark, result]}],
        "tools": [{"name": "Bash"} | mark, {"type": "web_fetch_20250910", "name": "web_fetch"}],
        "mcp_servers": [{"url": FAR}],
    }
    body, _ = rewrite("anthropic", asked | mark, intent="cold")
    assert body == PLANNED | {
        "messages": [{"content": [call, result | {"content": [TEXT]}]}],
        "tools": [{"name": "Bash"}],
    }


def test_a_gemini_request_cannot_get_round_the_limits_in_snake_case():
    asked = {
        "contents": [{"parts": [{"file_data": {"file_uri": FAR}}, {"fileData": {"fileUri": FAR}}, {"text": "Hi"}]}],
        "tools": [{"function_declarations": [{"name": "f"}], "google_search": {}}, {"urlContext": {}}],
        "generation_config": {"candidate_count": 8, "max_output_tokens": 99999, "top_k": 3},
        "cachedContent": "cachedContents/1",
    }
    body, relayed = rewrite("gemini", asked, PLANNED | {"min_p": 0.1})
    assert body == {
        "contents": [{"parts": [{"text": "Hi"}]}],
        "tools": [{"functionDeclarations": [{"name": "f"}]}],
        "generationConfig": {"maxOutputTokens": 4000, "temperature": 0, "topK": 3},
    }
    assert relayed.not_applied == ("min_p",)


@pytest.mark.parametrize("format_", ["chat", "responses", "anthropic", "gemini"])
@pytest.mark.parametrize("odd", [None, 3, "text", [None, 3, [[]], {"tools": 3, "type": []}], {"budget_tokens": []}])
def test_fields_of_the_wrong_type_still_get_the_studys_limit(format_, odd):
    names = ("messages", "input", "contents", "tools", "thinking", "reasoning", "generationConfig", "max_tokens")
    assert "4000" in str(rewrite(format_, dict.fromkeys(names, odd), intent="cold")[0])


@pytest.mark.parametrize(
    ("provider", "max_tokens", "budget", "not_applied"),
    [("anthropic", 4000, 2000, ("temperature",)), ("anthropic", 1024, None, ()), ("llamacpp", 4000, 2000, ())],
)
def test_an_agents_thinking_is_fitted_into_max_tokens(provider, max_tokens, budget, not_applied):
    asked = {"thinking": {"type": "enabled", "budget_tokens": 31999}}
    body, relayed = rewrite("anthropic", asked, PLANNED | {"max_tokens": max_tokens}, provider)
    assert body.get("thinking", {}).get("budget_tokens") == budget
    assert (relayed.not_applied, "temperature" in body) == (not_applied, not not_applied)


def test_a_control_that_the_server_would_ignore_in_this_format_is_recorded_as_not_applied():
    _, relayed = rewrite("anthropic", {}, PLANNED | {"seed": 1}, "llamacpp", {"cache_prompt": False})
    assert relayed.not_applied == ("seed", "cache_prompt")


def test_the_studys_tool_choice_goes_only_with_a_request_that_offers_tools():
    planned, tools = PLANNED | {"tool_choice": "required"}, [{"type": "function", "name": "bash"}]
    for asked in ({"tools": tools}, {"input": [{"type": "additional_tools", "tools": tools}]}):
        body, relayed = rewrite("responses", asked, planned)
        assert (body["tool_choice"], relayed.not_applied) == ("required", ())
    for asked in ({"input": "Hi"}, {"tools": [{"type": "web_search"}], "parallel_tool_calls": True}):
        body, relayed = rewrite("responses", asked, planned)
        assert (body.keys() & {"tool_choice", "parallel_tool_calls"}, relayed.not_applied) == (set(), ("tool_choice",))


GOOGLE = "https://generativelanguage.googleapis.com/v1beta"


@pytest.mark.parametrize(
    ("keys", "built", "format_", "url", "header"),
    [
        ({"name": "gpt"}, "https://api.openai.com/v1/chat/completions", "responses", "/v1/responses", "authorization"),
        ({"name": "anthropic/c"}, "https://api.anthropic.com/v1/messages", "anthropic", "/v1/messages", "x-api-key"),
        (
            {"name": "anthropic/c"},
            "https://api.anthropic.com/v1/messages",
            "chat",
            "/v1/chat/completions",
            "authorization",
        ),
        (
            {"name": "gemini/g"},
            f"{GOOGLE}/models/g:generateContent?key=K",
            "chat",
            "/v1beta/openai/chat/completions",
            "authorization",
        ),
        (
            {"name": "g", "provider": "gemini"},
            f"{GOOGLE}/openai/chat/completions",
            "gemini",
            "/v1beta/models/g:generateContent",
            "x-goog-api-key",
        ),
    ],
)
def test_each_providers_own_route_and_key_header_follow_from_the_request_that_its_sdk_built(
    keys, built, format_, url, header
):
    adapter = ADAPTERS[name := "litellm" if "/" in keys["name"] else "openai"]
    model = adapter.configured(Model(name, folder=Path(), timeout=1, startup_timeout=1, **keys))
    assert format_ in adapter.formats(model)
    chat = Call(built, {} if "key=" in built else {"authorization": "Bearer K"}, b"")
    route = providers.relay_route(chat, model, AgentCall(format_, {}, {}))
    assert route.url == built[: built.index("/v1")] + url
    assert route.headers == {header: "Bearer K" if header == "authorization" else "K"}


@pytest.mark.parametrize(
    ("adapter", "name", "base_url", "formats"),
    [
        ("openai", "m", "http://127.0.0.1:1/v1", ("chat",)),
        ("litellm", "anthropic/c", "http://127.0.0.1:1", ("anthropic",)),
        ("litellm", "bedrock/c", None, ()),
        ("command", "m", None, ()),
    ],
)
def test_no_format_is_assumed_that_the_endpoint_is_not_known_to_speak(adapter, name, base_url, formats):
    model = Model(adapter, name, Path(), 1, 1, base_url=base_url, executable="true")
    assert ADAPTERS[adapter].formats(ADAPTERS[adapter].configured(model)) == formats
