"""Gemini's generateContent format."""

import json

from studyseal.adapters.wire.reply import Json, Reading, Reply, count, identifier, name, stopped_by, text

FILTERS = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII")
FINISHES = {"STOP": "stop", "MAX_TOKENS": "length", **dict.fromkeys(FILTERS, "content_filter")}


def recognises(body: Json) -> bool:
    return not body.keys().isdisjoint(("candidates", "promptFeedback", "usageMetadata"))


def reply(body: Json, reading: Reading) -> Reply:
    blocked = (body.get("promptFeedback") or {}).get("blockReason")
    candidate: Json = {"finishReason": "SAFETY"} if blocked else body["candidates"][0]
    parts = (candidate.get("content") or {}).get("parts") or []
    calls = [part for part in parts if "functionCall" in part]
    usage, finish = body.get("usageMetadata") or {}, text(candidate.get("finishReason"))
    generated = [count(usage.get(key)) or 0 for key in ("candidatesTokenCount", "thoughtsTokenCount")]
    return Reply(
        id=name(body.get("responseId")),
        content="".join(text(part.get("text")) for part in parts if not part.get("thought")),
        reasoning="".join(text(part.get("text")) for part in parts if part.get("thought")),
        tool_calls=tuple(
            (text(part["functionCall"]["name"]), json.dumps(part["functionCall"].get("args", {}), sort_keys=True))
            for part in calls
        ),
        call_ids=tuple(identifier(part["functionCall"].get("id")) for part in calls),
        finish_reason=FINISHES.get(finish) or stopped_by(finish, reading) or "error",
        prompt_tokens=count(usage.get("promptTokenCount")),
        cached_tokens=count(usage.get("cachedContentTokenCount")),
        generated_tokens=sum(generated) if usage else None,
        hides_reasoning=generated[1] > 0,
        model=name(body.get("modelVersion")),
        call_echoes=tuple(
            {"provider_specific_fields": {"thought_signature": part["thoughtSignature"]}}
            if "thoughtSignature" in part
            else {}
            for part in calls
        ),
    )
