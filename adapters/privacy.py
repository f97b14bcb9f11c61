"""Keeps API keys, paths and echoes of withheld values out of evidence, before it is hashed."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from studyseal.adapters.echoes import Echoes, spellings

# Anything shorter is a placeholder such as EMPTY, which a model could also write.
SHORTEST_KEY = 8

_SECRET_NAME = re.compile(r"((^|_)(TOKEN|KEY|CREDENTIALS?)|SECRET|PASSW(OR)?D|APIKEY)($|_)", re.IGNORECASE)
_URL = re.compile(r"""\b[a-z][a-z0-9+.-]*://[^\s"'\\]+""")
_ROOT = r"(?:~[\w.-]*|\.{1,2})?/"
# A path runs to its closing quote or to the end of a whole argument, since it may hold spaces.
_PATH = re.compile(
    rf"""(?<=["']){_ROOT}[^"'\\\n]+|^{_ROOT}[^,:\n]+|(?:(?<![^\s=:,\[(])|(?<=-[A-Z])){_ROOT}[^\s,:"'\])\\]+"""
)


def environment_secrets() -> dict[str, str]:
    """By name. A variable such as SSH_KEY_FILE or TOKEN_LIMIT holds a path or a number, and no secret."""
    named = {name: value.strip() for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    return {
        n: v
        for n, v in named.items()
        if len(v) >= SHORTEST_KEY and not (v.isdecimal() or _is_a_word(v)) and not os.path.lexists(v)
    }


def without_paths(text: str) -> str:
    """With each path and address replaced whole, since any part of one can name a user or a machine."""
    return _PATH.sub("<path>", _URL.sub("<address>", text))


def public_name(model: str) -> str:
    """A server that was started without an alias knows its model by a path."""
    return (PurePosixPath(model).name or model) if model.startswith(("/", "~", ".")) else model


class Redactor:
    """Each method returns the body without private values, and the kinds of value that it removed."""

    def __init__(self, keys: Iterable[str | None], model: str, echoes: Iterable[str] = ()) -> None:
        short = json.dumps(public_name(model))
        self._model = [("model_path", f'"{form}"', short) for form in spellings(model)] * (public_name(model) != model)
        self._keys = sorted({key for key in keys if key and len(key) >= SHORTEST_KEY}, key=len, reverse=True)
        self._echoes = Echoes(echoes)

    def text(self, text: str) -> str:
        return self._echoes.removed_from(self.error(text.encode(errors="replace"))[0]).decode(errors="replace")

    def request(self, body: bytes) -> tuple[bytes, set[str]]:
        return _replaced(body, self._model)

    def reply(self, body: bytes) -> tuple[bytes, set[str]]:
        body, removed = _without_keys(body, [key for key in self._keys if not _is_a_word(key)], self._model)
        public = self._echoes.removed_from(body)
        return public, removed if public == body else removed | {"withheld_echo"}

    def error(self, body: bytes) -> tuple[bytes, set[str]]:
        """An error's text is never sealed, but a key is kept even from the terminal and logs/."""
        return _without_keys(body, self._keys, [])


def _is_a_word(key: str) -> bool:
    """Such as `anything`, which a model could also write."""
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
