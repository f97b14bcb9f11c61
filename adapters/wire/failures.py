"""Why a request failed. Providers give one cause different statuses, so its words count too."""

import re

from studyseal.adapters.wire.stored import Json

# The first that matches is the reason: the statuses that it comes with, and the words that must be in the body.
REASONS = (
    ("context_overflow", (400, 413, 422), r"context.(length|window|size|limit)|prompt is too long|input token count"),
    ("finished_by_content_filter", (400, 403), r"content.(filter|policy|management)|flagged|content exists risk"),
    ("no_credit", (400, 403, 429), r"insufficient_quota|credit balance"),
    ("no_credit", (402,), ""),
    ("key_refused", (400,), r"API_KEY_INVALID|API key (not valid|expired)|incorrect API key"),
    # A firewall that dislikes one prompt answers with a page.
    ("http_403", (403,), r"\A\s*<"),
    ("key_refused", (401, 403), ""),
    ("unknown_model", (400,), r"model_not_(found|supported)|not a valid model|invalid model|model not exist"),
    ("unknown_model", (404,), ""),
)
# A server that answers a request for tool calls with a 500 and one of these words has refused it.
ABOUT_TOOLS = "tool|schema|grammar|template|parse"


def reason(status: int, body: str) -> str:
    for found, statuses, words in REASONS:
        if status in statuses and re.search(words, body[:10_000], re.IGNORECASE):
            return found
    return f"http_{status}"


def inside(body: Json) -> str | None:
    """OpenRouter has sent its 200 before an upstream fails, so it puts the real status in the body."""
    error = body.get("error")
    code = error.get("code") if isinstance(error, dict) else None
    if type(code) is int and 400 <= code < 600:
        return reason(code, str(error))
    return "finished_by_error" if error else None
