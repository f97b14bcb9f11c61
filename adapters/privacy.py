"""Keeps private text out of evidence, before that is hashed: API keys, paths, withheld values and errors.

A reply is judged as it is stored, so taking out too much could change a verdict. Where a reply repeats (echoes) a
withheld value, only text that a model would not write by chance is taken out: never a plain word or a short number.

An error may name a person, a machine or an account, so only what classifies it is sealed. That gives the same reason,
the same wait before a retry, and the same answer to whether the server refused tool calls. The whole text travels in
`Exchange.unsealed`, to the terminal and logs/.
"""

import base64
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from urllib.parse import quote

from studyseal.adapters import wire
from studyseal.adapters.wire import Exchange, Json, responses
from studyseal.adapters.wire.reply import ABOUT_TOOLS, REASONS, error_inside

# This marks what was taken out of an exchange. It has no digit, so it is never read as a numeric answer.
WITHHELD = "<withheld>"
SHORTEST_ECHO = 6
# A value of more pieces is code or prose, such as a script after `-c`. Only what looks like a key in it is looked for.
MOST_PIECES = 6
_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+~@.-]{12,}")
_ORDINARY = re.compile(r"[A-Za-z][a-z]{0,10}|[A-Z]{1,11}|-?\d{0,7}(\.\d+)?|--[a-z-]+")
_SEPARATORS = re.compile(r"""[\s=:,;/\\?&"'`<>(){}\[\]]+""")
# Parts of a longer value that a program may well print alone: a URL's password, a host, and a home folder.
_PARTS = re.compile(r"://(?:[^/:@\s]*:([^/\s]+)@)?([\w.-]+)|(/(?:home|Users)/[^/\s]+)")

# A shorter key is a placeholder such as EMPTY, which a model could also write.
SHORTEST_KEY = 8

_SECRET_NAME = re.compile(r"((^|_)(TOKEN|KEY|CREDENTIALS?)|SECRET|PASSW(OR)?D|APIKEY)($|_)", re.IGNORECASE)
_URL = re.compile(r"""\b[a-z][a-z0-9+.-]*://[^\s"'\\]+""")
_ROOT = r"(?:~[\w.-]*|\.{1,2})?/"
# A path runs to its closing quote or to the end of a whole argument, since it may hold spaces.
_PATH = re.compile(
    rf"""(?<=["']){_ROOT}[^"'\\\n]+|^{_ROOT}[^,:\n]+|(?:(?<![^\s=:,\[(])|(?<=-[A-Z])){_ROOT}[^\s,:"'\])\\]+"""
)

# `failure_reason` and the retry delay read no further into a body.
READ_CHARACTERS = 10_000
_DELAY = re.compile(r'"retryDelay"\s*:\s*"([0-9.]+s)"')

# How a stream of server-sent events begins, and how each event ends.
_STREAM = re.compile(rb"\s*(data|event|id|retry|error)?:")
_EVENT_END = re.compile(rb"\r?\n\r?\n")
# The strings in which the formats stream a reply's text, a few characters at a time.
_STREAMED_TEXT = re.compile(
    rb'"(?:content|text|delta|refusal|thinking|reasoning|reasoning_content|arguments|partial_json)"\s*:\s*'
    rb'"((?:[^"\\]|\\.)*+)"'
)


def echoes_of(values: Iterable[object]) -> tuple[str, ...]:
    """The texts by which a reply could repeat these values. The longest come first, so a whole precedes its parts."""
    texts = {text for value in values for text in _texts(value)}
    distinctive = (text for text in texts if len(text) >= SHORTEST_ECHO and not _ORDINARY.fullmatch(text))
    return tuple(sorted(distinctive, key=lambda text: (-len(text), text)))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (key for key in value if not re.fullmatch(r"[A-Za-z_-]*", key))
        yield from _texts(list(value.values()))
    elif isinstance(value, list):
        yield from (text for item in value for text in _texts(item))
    elif isinstance(value, str):
        yield from _texts_in(value.strip())
    else:
        yield json.dumps(value)


def _texts_in(text: str) -> Iterator[str]:
    """The text and its telling parts: `abc123` of `Authorization: Bearer abc123`, but not `Authorization`."""
    flag, equals, value = text.partition("=")
    if equals and re.fullmatch(r"[\w.-]+", flag):
        yield text
        text = value
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(text), dict | list):
            yield from _texts(parsed)
            return
    yield text
    if len(pieces := _SEPARATORS.split(text)) <= MOST_PIECES:
        yield from (pieces[-1], *(piece for piece in pieces if len(piece) >= 20 or re.search(r"[\d@]", piece)))
    else:
        yield from filter(_TOKEN.fullmatch, pieces)
    yield from (part for parts in _PARTS.findall(text) for part in parts)


def spellings(text: str) -> list[str]:
    """The text as it is, and as JSON, nested JSON and URLs write it. Go also escapes <, > and &, and PHP the slash."""
    plain, escaped = (json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (False, True))
    as_go = re.sub("[<>&]", lambda match: f"\\u{ord(match[0]):04x}", plain)
    twice = (json.dumps(form, ensure_ascii=False)[1:-1] for form in (plain, escaped))
    forms = (*twice, escaped.replace("/", r"\/"), as_go, escaped, plain, text, quote(text, "", errors="replace"))
    return list(dict.fromkeys(forms))


class Echoes:
    """Every spelling of the texts that `echoes_of` gave."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.forms = [form.encode(errors="replace") for text in texts for form in spellings(text)]

    def removed_from(self, body: bytes) -> bytes:
        """The body with a mark in place of each echo. One that was JSON still is, with the same keys."""
        for form in (form for form in self.forms if form in body):
            pattern = re.escape(form)
            if re.fullmatch(rb"-?[\d.]+", form) and form.count(b".") < 2:
                pattern = rb"(?<![\d.])%b(?!\.?\d)" % pattern
                body = re.sub(rb'(":\s*)' + pattern, rb"\1null", body)
            elif re.fullmatch(rb"[a-z_]+", form):
                pattern += rb'(?![a-z_]*"\s*:)'
            body = re.sub(pattern, WITHHELD.encode(), body)
        return body


def environment_secrets() -> dict[str, str]:
    """The variables that seem to hold a secret. One such as SSH_KEY_FILE or TOKEN_LIMIT holds a path or a number."""
    named = {name: value.strip() for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    return {
        n: v
        for n, v in named.items()
        if len(v) >= SHORTEST_KEY and not (v.isdecimal() or _is_a_word(v)) and not os.path.lexists(v)
    }


def without_paths(text: str) -> str:
    """The text with each path and address replaced whole, since any part of one can name a user or a machine."""
    return _PATH.sub("<path>", _URL.sub("<address>", text))


def public_name(model: str) -> str:
    """A model's name without its folder. A server that was started without an alias knows its model by a path."""
    return (PurePosixPath(model).name or model) if model.startswith(("/", "~", ".")) else model


class Redactor:
    """Takes one model's private values out of bodies. Most methods also return the kinds of value that they removed.

    `withholds` says that the model's requests may hold a withheld value, even one that is too plain to be in `echoes`.
    """

    def __init__(
        self, keys: Iterable[str | None], model: str, echoes: Iterable[str] = (), *, withholds: bool = False
    ) -> None:
        self._withholds = withholds
        short = json.dumps(public_name(model))
        paths = spellings(model) if public_name(model) != model else []
        self._model = [("model_path", f'"{form}"', short) for form in paths]
        self._keys = sorted({key for key in keys if key and len(key) >= SHORTEST_KEY}, key=len, reverse=True)
        self._echoes = Echoes(echoes)
        in_replies = Echoes(key for key in self._keys if not _is_a_word(key)).forms
        # Each spelling of what a reply must not hold, with the kind of value that it is.
        self.private = dict.fromkeys(self._echoes.forms, "withheld_echo") | dict.fromkeys(in_replies, "api_key")

    def text(self, text: str) -> str:
        return self._echoes.removed_from(self.error(text.encode(errors="replace"))[0]).decode(errors="replace")

    def request(self, body: bytes) -> tuple[bytes, set[str]]:
        return _replaced(body, self._model)

    def reply(self, body: bytes) -> tuple[bytes, set[str]]:
        if not is_stream(body):
            return self.whole(body)
        events: list[bytes] = []
        stream = StreamRedactor(self, events.append)
        stream.feed(body)
        stream.end()
        return b"".join(events), stream.removed

    def whole(self, body: bytes) -> tuple[bytes, set[str]]:
        """A reply that was not streamed, or one event of a stream."""
        own = _without_request(body) if self._withholds else None
        body, removed = _without_keys(own or body, [key for key in self._keys if not _is_a_word(key)], self._model)
        removed |= {"repeated_request"} if own else set()
        public = self._echoes.removed_from(body)
        return public, removed if public == body else removed | {"withheld_echo"}

    def error(self, body: bytes) -> tuple[bytes, set[str]]:
        """An error without keys. Its text is never sealed, but a key is kept even from the terminal and logs/."""
        return _without_keys(body, self._keys, [])


def is_stream(body: bytes) -> bool:
    return _STREAM.match(body) is not None


class StreamRedactor:
    """Redacts a stream as it arrives, and hands `on_event` each whole event. Of any other body it hands over nothing.

    A model writes a value a few characters to an event, so events wait while their text could be the start of one.
    """

    def __init__(self, redact: Redactor, on_event: Callable[[bytes], None]) -> None:
        self.removed: set[str] = set()
        self._redact, self._on_event = redact, on_event
        self._unread, self._has_begun = b"", False
        self._waiting: list[bytes] = []

    def feed(self, chunk: bytes) -> None:
        searched, start = max(len(self._unread) - 3, 0), 0
        self._unread += chunk
        self._has_begun = self._has_begun or is_stream(self._unread)
        for end in _EVENT_END.finditer(self._unread, searched) if self._has_begun else ():
            self._take(self._unread[start : end.end()])
            start = end.end()
        self._unread = self._unread[start:]

    def end(self) -> None:
        if self._has_begun and self._unread:
            self._take(self._unread)
        self._release()

    def _take(self, event: bytes) -> None:
        event, removed = self._redact.whole(event)
        self.removed |= removed
        self._waiting.append(event)
        text = self._text()
        for form, kind in self._redact.private.items():
            for _ in range(text.count(form)):
                self._cut(text.rfind(form), len(form))
                self.removed.add(kind)
                text = self._text()
        if not any(_ends_in_start_of(form, text) for form in self._redact.private):
            self._release()

    def _text(self) -> bytes:
        return b"".join(piece for event in self._waiting for piece in _STREAMED_TEXT.findall(event))

    def _cut(self, start: int, length: int) -> None:
        """Put a mark in place of that much of the waiting events' text."""

        def without(match: re.Match[bytes]) -> bytes:
            nonlocal start
            piece, mark = match[1], WITHHELD.encode() * (0 <= start < len(match[1]))
            kept = piece[: max(start, 0)] + mark + piece[max(start + length, 0) :]
            start -= len(piece)
            return match[0][: match.start(1) - match.start()] + kept + b'"'

        self._waiting = [_STREAMED_TEXT.sub(without, event) for event in self._waiting]

    def _release(self) -> None:
        for event in self._waiting:
            self._on_event(event)
        self._waiting.clear()


def _ends_in_start_of(form: bytes, text: bytes) -> bool:
    place = max(len(text) - len(form), 0) - 1
    while (place := text.find(form[:1], place + 1)) >= 0:
        if form.startswith(text[place:]):
            return True
    return False


def _without_request(body: bytes) -> bytes | None:
    """A reply or an event in the Responses format without the fields that repeat its request. None for any other."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        if b'"response"' in body and (data := re.search(rb"^data: ?(.*?)\r?$", body, re.MULTILINE)):
            event = json.loads(data[1])
            # Clients of the stream insist on `created_at`.
            own = {
                key: value for key, value in event["response"].items() if key in (*responses.OWN_FIELDS, "created_at")
            }
            return body.replace(data[1], json.dumps(event | {"response": own}).encode())
        if b'"response"' in body and responses.recognises(reply := json.loads(body)):
            return json.dumps({key: reply[key] for key in responses.OWN_FIELDS if key in reply}).encode()
    return None


def _is_a_word(key: str) -> bool:
    """Whether a key is a plain word such as `anything`, which a model could also write."""
    return key.isalpha() and key.islower() and len(key) < 12


def _without_keys(body: bytes, keys: list[str], more: list[tuple[str, str, str]]) -> tuple[bytes, set[str]]:
    forms = [form for key in keys for form in spellings(key)]
    body, removed = _replaced(body, [*(("api_key", form, "<api key>") for form in forms), *more])
    # Providers quote the ends of a refused key, with stars or dots between them.
    for end in (key[-4:].encode(errors="replace") for key in keys):
        if end in body:
            masked = rb"(?<![\w*.\\-])[\w-]{0,24}+[*.]{3,}+[\w-]{0,4}" + re.escape(end)
            body, count = re.subn(masked, b"<api key>", body)
            removed |= {"api_key"} if count else set()
    return body, removed


def _replaced(body: bytes, replacements: list[tuple[str, str, str]]) -> tuple[bytes, set[str]]:
    removed = set()
    for kind, private, public in replacements:
        if private.encode() in body:
            body = body.replace(private.encode(), public.encode())
            removed.add(kind)
    return body, removed


def without_error_text(exchange: Exchange) -> Exchange:
    """The exchange as it may be sealed. A program's stderr is never sealed, since its exit code says how it ended."""
    changes: Json = {}
    unsealed = {}
    if exchange.stderr:
        changes["stderr"], unsealed["stderr"] = WITHHELD, exchange.stderr
    if (exchange.response or exchange.response_base64) and (sealed := _sealed_body(exchange)) is not None:
        changes |= {"response": sealed, "response_base64": None}
        raw = base64.b64decode(exchange.response_base64 or "")
        unsealed["response"] = exchange.response or raw.decode(errors="backslashreplace")
    if not unsealed:
        return exchange
    redactions = tuple(sorted({*exchange.redactions, "error_text"}))
    return exchange.model_copy(update=changes | {"redactions": redactions, "unsealed": unsealed})


def _sealed_body(exchange: Exchange) -> str | None:
    """What is sealed of an error's body. None for a model's reply, which is kept whole even if it is unusable."""
    text, read = exchange.response or "", wire.read(exchange)
    if isinstance(read, wire.Reply) or exchange.exit_code == 0 or exchange.rendering:
        return None
    if exchange.status is None:
        return WITHHELD
    if exchange.status != 200:
        sealed = json.dumps({"error": _classifying(text, text)}, ensure_ascii=False)
        # That it is a page, and not an API's answer, classifies it too.
        return f"<html>{sealed}" if re.match(r"\s*<", text[:READ_CHARACTERS]) else sealed
    if exchange.relayed and is_stream(text.encode()):
        # Gemini sends an error as bare JSON, on several lines.
        lines = re.sub(r"(?ms)^\{.*\}", lambda error: "data: " + " ".join(error[0].split()), text)
        sealed = re.sub(r"[^\r\n]+", lambda line: _sealed_line(line[0]), lines)
        return None if sealed == text else sealed
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        body = responses.with_usual_error(json.loads(text))
        if error_inside(body):
            return json.dumps({"error": _sealed_error(body["error"], text)}, ensure_ascii=False)
        # Some gateways send a reply's keys with nothing in them, and the error under a key of their own.
        if read.reason != "malformed_reply":
            failed = [choice for choice in body.get("choices") or () if choice.get("error")]
            for choice in failed:
                choice["error"] = _sealed_error(choice["error"], text)
            kept = body if read.billed else {"choices": [{"error": choice["error"]} for choice in failed]}
            return json.dumps(kept) if failed else None
    return WITHHELD


def _sealed_line(line: str) -> str:
    """One line of a stream that failed. The model's own events stay as they are, and an error loses its text."""
    if re.fullmatch(r"event: ?[\w.]+|data: ?\[DONE\]", line):
        return line
    name, _, value = line.partition(":")
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        event = json.loads(value)
        if name == "error" or (event.get("type") == "error" and not event.get("error")):
            return f"{name}: {json.dumps(_sealed_in_stream(event))}"
        failed = [
            part for part in (event, event.get("response") or {}, *(event.get("choices") or ())) if part.get("error")
        ]
        for part in failed:
            part["error"] = _sealed_in_stream(part["error"])
        if name == "data":
            return f"data: {json.dumps(event)}" if failed else line
    return f"{'data' * (name == 'data')}: {WITHHELD}"


def _sealed_in_stream(error: object) -> Json:
    """A stream has already sent its HTTP status, so an error's `type` or `code` is all that classifies it."""
    given = error if isinstance(error, dict) else {}
    kinds = {key: given[key] for key in ("type", "code") if re.fullmatch(r"[a-z]+(_[a-z]+){0,4}", str(given.get(key)))}
    return kinds | _sealed_error(error, str(error))


def _sealed_error(error: object, body: str) -> Json:
    code = error.get("code") if isinstance(error, dict) else None
    return ({"code": code} if type(code) is int and 400 <= code < 600 else {}) | _classifying(str(error), body)


def _classifying(error: str, body: str) -> Json:
    """The phrases that classify an error. `error` is the part of the `body` from which the reason is read."""
    found = [re.search(words, error[:READ_CHARACTERS], re.IGNORECASE) for _, _, words in REASONS]
    found.append(re.search(ABOUT_TOOLS, body, re.IGNORECASE))
    # A pattern's dot may have matched a character that JSON would write as two.
    phrases = dict.fromkeys(re.sub(r"\W", " ", match[0]).strip() for match in found if match)
    delay = _DELAY.search(body[:READ_CHARACTERS])
    return {"message": "; ".join(filter(None, [*phrases, WITHHELD])), **({"retryDelay": delay[1]} if delay else {})}
