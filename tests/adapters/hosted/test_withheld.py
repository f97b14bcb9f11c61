"""Withheld request fields and error texts, through each SDK and format."""

import json

from tests.support import prompt, records, stored_exchanges, stored_receipts

# litellm moves and renames these.
FIELDS = {
    "openai": {"user": "made-up-1001"},
    "anthropic": {"user": "made-up-1001"},
    "gemini": {"safety_settings": [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "made-up-1001"}]},
}


def test_a_provider_gets_a_withheld_field_and_no_receipt_holds_it_or_an_errors_text(provider, run_study, out, wire):
    server = provider(wire)
    server.answer = lambda seen: "Hello, made-up-1001."
    server.edit = lambda reply, seen: reply.update(prompt_token_ids=[918273, 645])
    server.refusal = lambda body: (
        ("logprobs" in body and "logprobs are off for org-Zq81")
        or ("Describe b" in str(body) and "org-Zq81 is past its context length")
    )
    result = run_study(server.entry, [prompt("a"), prompt("b")], extra_body=FIELDS[wire])
    assert all("made-up-1001" in seen.raw for seen in server.seen)
    reasons = {task: (each["status"], each["verifier"]["findings"]["reason"]) for task, each in records(out).items()}
    assert reasons == {"a": ("PROVEN", None), "b": ("ROUTE_ERROR", "context_overflow")}
    sealed = json.dumps([stored_receipts(out, kind) for kind in ("boot", "attempt")])
    assert [text for text in ("made-up-1001", "org-Zq81", "918273, 645") if text in sealed] == []
    assert all("withheld_values" in exchange["redactions"] for exchange in stored_exchanges(out))
    assert "org-Zq81 is past its context length" in result.err
