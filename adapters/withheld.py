"""The values of a model's `env`, `args` and `extra_body` that are used, and never sealed.

A plan has a placeholder for each, such as `<withheld env.REDIS_PASS>`. The harness and the verifiers only ever see
requests with placeholders. An adapter puts the values back as it sends a request, and stores it without them.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from studyseal.adapters import known_settings
from studyseal.adapters.privacy import without_paths
from studyseal.adapters.wire import Json

INHERITED = "inherited."
_PLACEHOLDER = re.compile(r"<withheld ((?:args|env|extra_body|inherited)\..*)>", re.DOTALL)
# Variables that can change what an engine computes, and those among them that only say where or how to connect.
_ENGINE_VARIABLES = ("VLLM_", "LLAMA_", "GGML_")
_CONNECTION = re.compile(r"_(HOST|IP|PORT|ADDR|ADDRESS|URL|ENDPOINT|KEY|TOKEN)($|_)")


def placeholder(name: str) -> str:
    return f"<withheld {name}>"


def name_in(value: object) -> str | None:
    """The name of the withheld value, if this is a placeholder."""
    match = _PLACEHOLDER.fullmatch(value) if isinstance(value, str) else None
    return match[1] if match else None


def names_in_request(request: Json) -> Iterator[str]:
    """A placeholder is a whole field, or one option of a field such as `chat_template_kwargs`.

    Messages are never searched, so a model cannot get a value by writing its placeholder.
    """
    for key, value in request.items():
        options = value.values() if isinstance(value, dict) else [value]
        yield from filter(None, map(name_in, options if key != "prompt" else ()))


def inherited_variables() -> dict[str, str]:
    """Those of this process that an engine would read as its settings."""
    names = (name for name in sorted(os.environ) if name.startswith(_ENGINE_VARIABLES))
    return {name: os.environ[name] for name in names if not _CONNECTION.search(name)}


@dataclass(frozen=True)
class Withheld:
    """What one model keeps private.

    `values` are by the names in their placeholders. `args` and `env` are the model's, as they may be sealed. `public`
    is the model's own list. `echoes` are the texts to take out of a reply that repeats one of the values.
    `inherited` are the engine variables of the process that made the plan, which on Ray is not the engine's parent.
    """

    values: Mapping[str, Any] = field(default_factory=dict, repr=False)
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    public: Collection[str] = ()
    echoes: tuple[str, ...] = field(default=(), repr=False)
    inherited: Mapping[str, str] = field(default_factory=inherited_variables, repr=False)

    def value_of(self, sealed: Any) -> Any:
        name = name_in(sealed)
        return sealed if name is None else self.values.get(name, sealed)

    def restored(self, request: Json) -> Json:
        """The request as the server is to get it. It is the very same object if nothing in it is withheld."""
        if not self.values or not any(name in self.values for name in names_in_request(request)):
            return request

        def restore(value: Any) -> Any:
            if isinstance(value, dict):
                return {option: self.value_of(each) for option, each in value.items()}
            return self.value_of(value)

        return {key: value if key == "prompt" else restore(value) for key, value in request.items()}

    def seals_variable(self, name: str, value: str) -> bool:
        return f"env.{name}" in self.public or known_settings.is_variable(name, value)

    def private(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """Those of an engine's inherited variables that are withheld. Paths are left out, so that a run may move."""
        kept = (name for name in inherited if name not in self.env and not self.seals_variable(name, inherited[name]))
        return {name: value for name in kept if (value := without_paths(inherited[name])) != "<path>"}
