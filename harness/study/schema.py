"""The keys of a study, and `load_study`, which checks a file or a dict against them. An unknown key is an error."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, JsonValue, PlainValidator, field_validator, model_validator

from studyseal.adapters.contract import ADAPTERS
from studyseal.adapters.providers import PROVIDERS
from studyseal.adapters.wire import Json, Price
from studyseal.adapters.wire.stored import CACHE_CONTROLS, NO_MODEL
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.plan import CONTROL_PREFIX, is_control
from studyseal.harness.plugins.kind import Block, Label, Strict
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.study.document import Document, Location, document_of, read_document, validated, validated_value
from studyseal.harness.study.files import suggestion

# A model's keys that only some adapters take.
ENGINE_KEYS = ("engine_settings", "replicas", "prefix_caching", "batch_invariant")
LAUNCH_KEYS = ("executable", "args", "env", "dtype")
PROVIDER_KEYS = ("provider", "upstream", "unload", "price", "endpoint")
BACKEND_KEYS = {*LAUNCH_KEYS, "revision", "base_url", "api_key_env"}
MOST_REPLICAS = 1024
_REPLICAS = Annotated[int, Field(ge=1, le=MOST_REPLICAS)] | Literal["auto"]


def _empty_if_null(keys: type[Strict]) -> BeforeValidator:
    """A condition or an engine setting that changes nothing is written as its name alone, which YAML reads as null."""
    return BeforeValidator(lambda given: given or {}, json_schema_input_type=keys | None)


def _replicas(given: object) -> object:
    number = int(given) if isinstance(given, str) and given.isascii() and given.isdecimal() else given
    if number != "auto" and not (type(number) is int and 1 <= number <= MOST_REPLICAS):
        raise ValueError(f"write a whole number from 1 to {MOST_REPLICAS}, or `auto`")
    return number


class Sampling(Strict):
    """How tokens are drawn. An engine is sent each value that is not null, since engines' defaults differ."""

    temperature: float | None = Field(0.0, ge=0, description="0 always takes the likeliest token.")
    top_p: float | None = Field(1.0, gt=0, le=1, description="Draw from the likeliest tokens that add up to this.")
    top_k: int | None = Field(0, ge=0, description="Draw from this many of the likeliest tokens. 0 is off.")
    min_p: float | None = Field(0.0, ge=0, le=1, description="Drop tokens below this share of the likeliest one.")
    repetition_penalty: float | None = Field(1.0, gt=0, description="Above 1, tokens already seen are less likely.")
    presence_penalty: float | None = Field(0.0, ge=-2, le=2, description="A penalty for having appeared at all.")
    frequency_penalty: float | None = Field(0.0, ge=-2, le=2, description="A penalty for each appearance.")
    seed: int | None = Field(0, ge=0, lt=2**31, description="The first sample's seed. Each further one adds 1.")


# The request fields that `extra_body` may not set.
RESERVED_FIELDS = (
    *("model", "messages", "stream", "n", "max_tokens", "max_completion_tokens", "n_predict", "repeat_penalty"),
    *("logprobs", "top_logprobs", "prompt_logprobs", "return_token_ids", "include_reasoning", "endpoint", "prompt"),
    *("input", "max_output_tokens"),
    *CACHE_CONTROLS,
    *Sampling.model_fields,
)


class Settings(Strict):
    """The keys that a study, a model and a condition all take. Each of those overrides the one before."""

    sampling: Sampling = Field(Sampling(), description="How tokens are drawn. The defaults give greedy replies.")
    system: str | None = Field(None, description="A system prompt, or the name of a file that holds one.")
    extra_body: dict[str, JsonValue] = Field({}, description="Further fields for each request.")

    @field_validator("extra_body")
    @classmethod
    def _leaves_evidence_alone(cls, body: Json) -> Json:
        if reserved := [key for key in body if key in RESERVED_FIELDS]:
            raise ValueError(f"Studyseal sets `{reserved[0]}` itself, or from another key of the study. Remove it")
        return body


class Condition(Settings):
    """One of a study's `conditions`. Its `agent` replaces that of each block that takes one, which also checks it."""

    agent: JsonValue = Field(None, description="The agent that replaces that of each agent block.")


class EngineSetting(Strict):
    """How an engine is launched. One of a model's `engine_settings` adds `args` and `env`, and replaces the rest."""

    model: Label | None = Field(None, description="Other weights: a Hugging Face name or a local path.")
    revision: Label | None = Field(None, description="A commit, branch or tag on the Hugging Face Hub.")
    dtype: Literal["q4_0", "q4_k_m", "q8_0", "bf16", "f16", "f32"] | None = Field(
        None, description="The weights' number format. Those that start with q are for llama.cpp."
    )
    executable: Label | None = Field(None, description="Your own vllm or llama-server, or a command's program.")
    args: tuple[str, ...] = Field((), description="Further arguments for the engine or program.")
    env: dict[str, str] = Field({}, description="Further environment variables for the engine or program.")
    prefix_caching: bool = Field(True, description="false launches the engine without its prefix cache.")
    batch_invariant: bool = Field(False, description="Launch vLLM in its batch-invariant mode, which needs a GPU.")


class ModelEntry(Settings, EngineSetting):
    """One item under a study's `models`."""

    adapter: str = Field(description="How to reach the model. `local` starts the engine that suits this machine.")
    model: Label = Field(description="A Hugging Face name, a local path, or the name that a server knows.")
    label: Label | None = Field(None, description="The model's name in tables. By default, ADAPTER/MODEL.")
    engine_settings: dict[Label, Annotated[EngineSetting, _empty_if_null(EngineSetting)]] = Field(
        {}, description="Named ways to launch the engine. Each runs as a model of its own."
    )
    replicas: Annotated[int | Literal["auto"], PlainValidator(_replicas, json_schema_input_type=_REPLICAS)] = Field(
        1, description="How many identical engines share the model's episodes. `auto` is as many as fit."
    )
    base_url: str | None = Field(None, description="The address of a server that is already running.")
    api_key_env: str | None = Field(None, description="The environment variable that holds the key. Never the key.")
    provider: str | None = Field(None, description="Whose cache controls to use, if the address does not show it.")
    upstream: Label | None = Field(None, description="The provider behind a router that every request is pinned to.")
    unload: bool = Field(False, description="Unload the model from Ollama before each cold request.")
    endpoint: Literal["responses"] | None = Field(None, description="Send every request to the Responses API.")
    price: Price | None = Field(None, description="US dollars for a million tokens, for estimates and `max_cost`.")
    inference: bool = Field(False, description="Declares that a command runs a model. Records say it is unchecked.")
    public: tuple[str, ...] = Field((), description="Withheld values to publish: args, env.NAME or extra_body.KEY.")

    @field_validator("public")
    @classmethod
    def _names_values(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(r"args|(env|extra_body)\..+", name) for name in names):
            raise ValueError("each item is `args`, `env.NAME` or `extra_body.KEY`")
        return names

    @field_validator("label")
    @classmethod
    def _is_no_control(cls, label: str | None) -> str | None:
        if label and is_control(label):
            raise ValueError(f"`{CONTROL_PREFIX}` marks the scripts of a block's `controls`. Choose another label")
        return label

    @field_validator("adapter")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in ADAPTERS or name == NO_MODEL:
            known = (each for each in ADAPTERS if each != NO_MODEL)
            raise ValueError(f"there is no adapter `{name}`. {suggestion(name, known)}")
        return name

    @field_validator("provider")
    @classmethod
    def _is_a_provider(cls, name: str | None) -> str | None:
        if name is not None and name not in PROVIDERS:
            raise ValueError(f"there is no provider `{name}`. {suggestion(name, PROVIDERS)}")
        return name

    @field_validator("base_url")
    @classmethod
    def _is_a_plain_address(cls, url: str | None) -> str | None:
        try:
            parts = urlsplit(url or "http://host")
            is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:  # Its message would quote the port, which may be a password.
            is_address = False
        if not is_address:
            raise ValueError("write an address such as http://127.0.0.1:8000/v1")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("an address takes no credentials or query. Name a key's variable in `api_key_env`")
        return url

    @field_validator("api_key_env")
    @classmethod
    def _is_a_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise ValueError("write the name of an environment variable, never the key itself")
        return name

    def under(self, setting: EngineSetting) -> "ModelEntry":
        """This model as one of its `engine_settings` changes it."""
        changes = setting.model_dump(exclude_unset=True, exclude_none=True)
        env = self.env
        if "batch_invariant" in changes:
            for engine in ADAPTERS[self.adapter].stands_for or [self.adapter]:
                env = {name: value for name, value in env.items() if name not in ADAPTERS[engine].batch_invariant_env}
        changes |= {"args": self.args + setting.args, "env": env | setting.env, "engine_settings": {}}
        # A commit of one repository means nothing in another.
        return self.model_copy(update=({"revision": None} if setting.model else {}) | changes)

    @model_validator(mode="after")
    def _fits_its_adapter(self) -> Self:
        if problem := next(self._unfit_keys(), None):
            raise ValueError(problem)
        return self

    def _unfit_keys(self) -> Iterator[str]:
        """Why each key that is set would have no effect with this adapter, or contradicts another."""
        adapter = ADAPTERS[self.adapter]
        reach = adapter.reach
        rules = [
            (reach != "engine" or self.base_url, ENGINE_KEYS, "`{}` is for an engine that Studyseal launches"),
            (reach != "program", ["inference"], "`{}` is for the command adapter"),
            (reach == "program", ["base_url", "revision", "dtype"], "a command has no `{}`"),
            (reach == "provider", [*LAUNCH_KEYS, "revision"], "`{}` is for an engine that Studyseal launches"),
            (reach != "provider", PROVIDER_KEYS, "`{}` is for the openai and litellm adapters"),
            (reach == "backend", sorted(BACKEND_KEYS - set(adapter.study_keys)), "this adapter takes no `{}`"),
        ]
        if reach == "program" and not self.executable:
            yield f"the {self.adapter} adapter needs an `executable`"
        for applies, keys, message in rules:
            yield from (f"{message.format(key)}. Remove it" for key in self._set_among(keys) if applies)
        if reach == "engine" and self.base_url:
            for key in self._set_among(LAUNCH_KEYS):
                yield f"`{key}` cannot reach a server that is already running. Remove it or `base_url`"
        names_program = any(each.executable or each.args for each in (self, *self.engine_settings.values()))
        if adapter.stands_for and (self.base_url or names_program):
            yield "`base_url`, `executable` and `args` belong to one engine. Set `adapter` to its name"
        if self.api_key_env and not self.base_url and reach in ("engine", "program"):
            yield "`api_key_env` is for a `base_url`. A launched engine needs no key"

    def _set_among(self, keys: Iterable[str]) -> list[str]:
        fields = type(self).model_fields
        return [key for key in keys if getattr(self, key) not in (fields[key].default, "")]


class Study(Settings):
    """The top level of a study. Each item of `episodes` is checked afterwards, against its own kind's keys."""

    name: Label = Field(description="Names the run's folder, unless you give --out.")
    models: tuple[ModelEntry, ...] = Field((), description="The models. Each runs every block, and none are pooled.")
    episodes: tuple[Json, ...] = Field(min_length=1, description="Blocks, each of episodes of one kind.")
    conditions: dict[Label, Annotated[Condition, _empty_if_null(Condition)]] = Field(
        {"baseline": Condition()}, min_length=1, description="Named settings. Every episode runs under each."
    )
    tables: tuple[str, ...] = Field((), description="SQL files for tables of your own.")
    seed: int = Field(0, ge=0, lt=2**53, description="Decides the episodes' order, and which of them a pilot draws.")
    concurrency: int = Field(16, ge=1, description="How many episodes run at once on each server.")
    timeout: float = Field(600, gt=0, description="Seconds to wait for one request.")
    max_cost: float | None = Field(None, ge=0, description="The US dollars at which a run stops.")
    startup_timeout: float = Field(1800, gt=0, description="Seconds to wait for an engine that shows no progress.")


@dataclass(frozen=True)
class LoadedStudy:
    """A checked study. Its paths start at `folder`, and its models' at `models_folder`, which `--model` changes.

    `varied` has the blocks as they are under each condition that changes one of their keys.
    """

    study: Study
    blocks: tuple[Block, ...]
    models: tuple[ModelEntry, ...]
    folder: Path
    models_folder: Path
    varied: Mapping[str, tuple[Block, ...]] = field(default_factory=dict, kw_only=True)

    @property
    def blocks_in_use(self) -> list[Block]:
        """Every block, as each condition has it."""
        return [block for name in self.study.conditions for block in self.varied.get(name, self.blocks)]


def load_study(
    given: Path | Mapping[str, object], models: Sequence[str] = (), base_url: str | None = None
) -> LoadedStudy:
    """Check a study file, or a dict with the same keys, whose relative paths start at the current folder.

    `models`, each ADAPTER/MODEL, replace the study's own.
    """
    if isinstance(given, Path):
        document, folder = read_document(given), given.absolute().parent
    else:
        document, folder = document_of(given, "The study"), Path.cwd()
    study = validated(Study, document.value, document)
    blocks = tuple(_block(block, document, ("episodes", index)) for index, block in enumerate(study.episodes))
    if base_url and not models:
        raise InputError("--base-url needs a --model, such as --model vllm/Qwen/Qwen3-8B.")
    varied = {
        name: _with_agent(study, blocks, condition.agent, document, ("conditions", name))
        for name, condition in study.conditions.items()
        if condition.agent is not None
    }
    entries = tuple(_model_option(model, base_url) for model in models) or study.models
    return LoadedStudy(study, blocks, entries, folder, Path.cwd() if models else folder, varied=varied)


def _with_agent(
    study: Study, blocks: Sequence[Block], agent: JsonValue, document: Document, location: Location
) -> tuple[Block, ...]:
    """The blocks under a condition that names an agent."""
    takes_agent = ["agent" in type(block).model_fields for block in blocks]
    if not any(takes_agent):
        raise InputError(f"{document.place((*location, 'agent'))}: no block of this study runs an agent. Remove it.")
    return tuple(
        _block(keys | {"agent": agent}, document, location) if takes else block
        for keys, block, takes in zip(study.episodes, blocks, takes_agent, strict=True)
    )


def _block(block: Json, document: Document, location: Location) -> Block:
    kind = block["kind"] if isinstance(block.get("kind"), str) else ""
    if kind not in KINDS:
        problem = f"there is no episode kind `{kind}`" if kind else "`kind` is missing, or is not text"
        raise InputError(f"{document.place((*location, 'kind'))}: {problem}. {suggestion(kind, KINDS)}")
    return validated(KINDS[kind].block, block, document, location)


def _model_option(option: str, base_url: str | None) -> ModelEntry:
    adapter, _, model = option.partition("/")
    if not model:
        raise InputError(f"--model {option}: write ADAPTER/MODEL, such as local/HuggingFaceTB/SmolLM2-135M-Instruct.")
    given = {"adapter": adapter, "model": model, "base_url": base_url}
    return validated_value(ModelEntry, given, f"--model {option}")
