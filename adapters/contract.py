"""The protocol for adapters: what the harness hands to one, what it declares, and what it gives back."""

import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, get_args

from studyseal.adapters.engine import hardware, vllm_needs
from studyseal.adapters.engine.vllm_needs import Need
from studyseal.adapters.errors import ModelError
from studyseal.adapters.files import is_gguf
from studyseal.adapters.installed import Installed
from studyseal.adapters.relay import PATHS, AgentCall, Upstream, forward
from studyseal.adapters.wire import Exchange, Json, Observation, Price, State
from studyseal.adapters.wire.stored import Format, Reach, routed
from studyseal.adapters.withheld import Withheld

if TYPE_CHECKING:
    from studyseal.adapters.hosted import Sdk
    from studyseal.adapters.lockstep import SentBatch
    from studyseal.adapters.transport import Client

Say = Callable[[str], None]
# The `replicas` of a model that asks for `auto`, and of one on a cluster that asks for nothing.
AS_MANY_AS_FIT = 0


@dataclass(frozen=True)
class Model:
    """A study's model, with the paths and addresses that stay out of the plan.

    `name` is a Hub name, the name that an attached server knows, or the last part of `path`.
    `folder` is the study file's, against which an engine resolves relative paths in `args`. Only a hosted model has
    a `provider`. `batch` is the most requests that one of its episodes needs to run at once, and `lockstep` the most
    prompts that go through it in lockstep. `args` and `env` are the real ones, and `withheld` has the form in which
    they may be sealed.
    """

    adapter: str
    name: str
    folder: Path
    timeout: float
    startup_timeout: float
    concurrency: int = 1
    path: Path | None = None
    revision: str | None = None
    dtype: str | None = None
    executable: str | None = None
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    base_url: str | None = None
    api_key_env: str | None = None
    provider: str | None = None
    upstream: str | None = None
    unload: bool = False
    endpoint: Literal["responses"] | None = None
    price: Price | None = None
    inference: bool = False
    prefix_caching: bool = True
    replicas: int = 1
    batch: int = 1
    lockstep: int = 0
    withheld: Withheld = field(default_factory=Withheld, repr=False)

    @property
    def reach(self) -> Reach:
        return ADAPTERS[self.adapter].reach

    @property
    def is_launched(self) -> bool:
        """Whether Studyseal starts its engine, as opposed to attaching to one or needing none."""
        return self.base_url is None and self.reach == "engine"


@dataclass(frozen=True)
class Launch:
    """How to start an engine. `asked` is what the boot receipt says of its program and weights.

    The engine gets a new API key in the variable `key_variable`. It is started with `command`, the study's `args` and
    then `listen`, in which `{port}` is filled in. It is ready once its `health` page answers. `stages` names each step
    of a start, with a pattern for the log lines that show it. `memory` gives the flags that size it for its GPUs.
    `python_path` is a folder from which it imports code of ours.
    """

    command: tuple[str, ...]
    env: Mapping[str, str]
    key_variable: str
    asked: Json
    tokenizer: Path | None = None
    threads_flag: str | None = None
    listen: tuple[str, ...] = ("--host", "127.0.0.1", "--port", "{port}")
    health: str = "/health"
    stages: Mapping[str, str] = field(default_factory=dict)
    memory: Need | None = None
    python_path: Path | None = None


@dataclass(frozen=True)
class Placement:
    """The devices that one engine may use. None leaves it all that the harness has.

    `engines_on_gpu` is set where several replicas share its card.
    """

    gpus: tuple[str, ...] | None = None
    cores: tuple[int, ...] | None = None
    engines_on_gpu: int | None = None


@dataclass(frozen=True)
class Diagnosis:
    """One line of what `studyseal doctor` finds."""

    name: str
    outcome: Literal["ok", "note", "problem"]
    detail: str


class Server(Protocol):
    """What answers a model's requests. `reported` holds only what the server said about itself.

    A subclass that has only `chat` has no counters, and is taken to be up.
    """

    reported: Json

    async def chat(self, request: Json, state: State, salt: str, intent: str) -> Exchange:
        """Send `request` once, with the fields that ask for `state`. A warm request repeats its cold one's salt."""

    async def check(self) -> None:
        """Raise unless the server is up and accepts our key."""
        return

    async def observe(self) -> Observation:
        """The server's counters now. Raises EngineError when it cannot be reached."""
        return Observation()

    async def count_tokens(self, request: Json) -> int | None:
        """The length of the templated prompt, or None if the server will not say."""
        return None

    async def in_lockstep(
        self, requests: Sequence[Json], state: State, salts: Sequence[str], intent: str
    ) -> "SentBatch":
        """Send the requests as one batch, in this order. They differ only in their prompts, and each has a salt."""
        raise TypeError("only an adapter that `has_lockstep` is asked for this")

    async def relay(self, call: AgentCall, state: State, salt: str, intent: str) -> Exchange:
        """As `chat`, for an agent program's request in one of the adapter's `formats`."""
        raise TypeError("only an adapter that has `formats` is asked for this")


class SilentServer(Server):
    """The base of servers that say nothing about themselves, and so are not calibrated as an engine is."""

    def __init__(self) -> None:
        self.reported: Json = {}

    async def chat(self, request: Json, state: State, salt: str, intent: str) -> Exchange:
        raise TypeError("a claim without a model sends no request")


@dataclass
class EngineServer(Server):
    """An engine with OpenAI's routes. It has no cache controls or counters until a subclass adds them."""

    client: "Client"
    reported: Json

    async def chat(self, request: Json, state: State, salt: str, intent: str) -> Exchange:
        path, fields = routed(request)
        return await self.client.exchange(f"/v1{path}", fields, intent)

    async def relay(self, call: AgentCall, state: State, salt: str, intent: str) -> Exchange:
        return await forward(call, self._upstream(call, "compatible", {}), intent)

    def _upstream(
        self, call: AgentCall, provider: str, fields: Json, headers: Mapping[str, str] | None = None
    ) -> Upstream:
        client, path = self.client, f"/v1{PATHS[call.format]}"
        route, fields = client.call(path, None), {"model": client.model, **fields}
        headers = {**route.headers, **(headers or {})}
        return Upstream(client.transport, route.url, path, headers, client.redact, client.withheld, provider, fields)

    async def check(self) -> None:
        await self.client.models()


class Adapter(Protocol):
    """A way to reach a model. Subclass it, and register the class under `studyseal.adapters`.

    `reach` says where replies come from, and so what the subclass writes. Everything else has a default.

    - `backend`: the adapter's own code, such as a call to an SDK. Write `send`.
    - `engine`: a server that Studyseal launches, or attaches to at a `base_url`. Write `prepare`.
    - `provider`: a hosted API, to which Studyseal sends what an SDK builds. Write `configured` and `sdk`.
    - `program`: the study's `executable`, started once for each request.
    - `nothing`: claims that need no model.
    """

    reach: Reach = "backend"
    # The name that people know it by, where that differs from the registered one.
    title: str = ""
    # Whether it takes `endpoint: completions`, which sends plain text without a chat template.
    has_completions: bool = False
    # An alias only stands for one of these adapters, which `choose` picks.
    stands_for: tuple[str, ...] = ()

    # Which of `base_url`, `api_key_env`, `args`, `env`, `revision` and `dtype` a backend reads. It is given no other.
    study_keys: tuple[str, ...] = ()
    # Whether a model writes a backend's replies. Records say that this was declared, and not checked.
    runs_model: bool = False

    # Whether an engine's counters can prove which requests ran together, as `contrast: load` needs.
    has_counters: bool = False
    # Whether its server has `in_lockstep`, and whether it gives logprobs for a prompt, as `contrast: prefill` needs.
    has_lockstep: bool = False
    scores_prompts: bool = False
    # Whether it finds stop strings outside its engine's loop, which runs on until it is told.
    stops_late: bool = False
    # The entry of `wire.scoring.SCORERS` whose routes the engine has, if it can be an audit's reference.
    scoring: str | None = None
    # The `dtype` to ask for where weights must not be quantised, if its default would.
    unquantised_dtype: str | None = None
    # The values of `dtype` that an engine takes.
    dtypes: tuple[str, ...] = ("q8_0", "bf16", "f16", "f32")
    # Flags that would make an engine serve something, or somewhere, other than what the boot receipt says.
    reserved_flags: tuple[str, ...] = ("--host", "--port")
    # The variables that `batch_invariant: true` sets. An engine without any has no such mode.
    batch_invariant_env: Mapping[str, str] = {}
    # Headers that go with each of an engine's requests, and whether its replies list their token ids.
    request_headers: Mapping[str, str] = {}
    returns_token_ids: bool = False
    # The entry of `providers.PROVIDERS` that describes the same engine as a server.
    as_provider: str = "compatible"
    # What to tell the user for each way in which an engine can fail calibration.
    advice: Mapping[str, str] = dict.fromkeys(
        ("count_missing", "no_hit", "cold_hit", "cache_on"),
        "This adapter cannot show the engine's cache state. Run episodes that claim none, or use another adapter.",
    )

    # Whether a provider's SDK picks the provider from the model's name, and rewrites requests in its format.
    # Such an SDK may also take a request's field, or part of the name, as a setting of its own.
    translates: bool = False
    # Whether a provider is sent a seed when a task has several samples.
    takes_seed: bool = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.reach not in get_args(Reach):
            raise TypeError(f"an adapter's `reach` is one of {', '.join(get_args(Reach))}")

    async def send(self, model: Model, request: Json) -> bytes:
        """Answer a request in OpenAI's format, with the JSON of a reply in OpenAI's, Anthropic's or Gemini's.

        Raise RequestError for a request that failed. Any other error stops the run, which can then be resumed.
        """
        raise TypeError("an adapter needs a `send`, or another `reach`")

    def describe(self, model: Model) -> dict[str, str]:
        """What the boot receipt says of a backend, such as its version. A run resumes only while this is the same."""
        return {}

    def formats(self, model: Model) -> tuple[Format, ...]:
        """The wire formats in which an agent program can reach the model, the best first. This sends no request."""
        return ("chat",) if self.reach == "engine" else ()

    def choose(self, name: str, *, gpu: bool | None) -> str:
        """Which of `stands_for` runs the model called `name`. `gpu` is None where this machine is to be asked."""
        return self.stands_for[0]

    def configured(self, model: Model) -> Model:
        """The study's model with whatever follows from its keys. Raise ModelError if they do not fit together."""
        return model

    def check(self, model: Model) -> None:
        """Raise ModelError if the model could not run here. This fetches no weights, and sends no request."""
        return

    def executable(self, model: Model) -> str:
        """The full path of the program that the study names as `executable`."""
        if (found := shutil.which(str(model.executable))) is None:
            raise ModelError(
                f"executable {model.executable}: no such program, or it may not be run. Correct `executable`."
            )
        return str(Path(found).absolute())

    def diagnosis(self, name: str) -> Diagnosis | None:
        """Whether its engine is installed, for `studyseal doctor`. `name` is the adapter's own."""
        return None

    def gpus_needed(self, model: Model) -> int | None:
        """How many GPUs one engine takes where there are any. None means all that it can see."""
        return None

    def usable_gpus(self, model: Model) -> tuple[str, ...]:
        """The visible GPUs that it can run on now, best first. Raise ModelError if it needs more than that."""
        return tuple(hardware.gpus_by_name(model.env.get("CUDA_VISIBLE_DEVICES")))

    def extra_to_install(self, model: Model) -> str | None:
        """The extra of Studyseal that `make study` is to install for this model.

        Raise ModelError if the model would not run here even then.
        """
        return None

    async def prepare(self, model: Model, requests: Iterable[Json], say: Say) -> Launch:
        """Fetch what an engine needs, and say how to start it with room for each of `requests`.

        Those can be read more than once.
        """
        raise TypeError("an engine's adapter needs a `prepare`")

    async def fetch(self, model: Model, requests: Iterable[Json], say: Say) -> str | None:
        """Fetch what an engine needs for a later run without a network. Returns what the user must still do."""
        self.check(model)
        await self.prepare(model, requests, say)
        return None

    async def connect(self, client: "Client", model: Model, launch: Launch | None, log: str) -> Server:
        """Describe an engine that is up. `launch` and `log` are given only for one that Studyseal started."""
        await client.select(model.name)
        return EngineServer(client, {})

    def sdk(self, model: Model) -> "Sdk":
        """What builds a provider's requests."""
        raise TypeError("a provider's adapter needs an `sdk`")


class NoModel(Adapter):
    """Claims that a verifier decides by itself. No study names this adapter."""

    reach = "nothing"


class Local(Adapter):
    """vLLM where it can work on a GPU, and llama.cpp elsewhere and for GGUF files."""

    reach = "engine"
    stands_for = ("llamacpp", "vllm")

    def choose(self, name: str, *, gpu: bool | None) -> str:
        return "vllm" if not is_gguf(name) and (why_not_vllm() is None if gpu is None else gpu) else "llamacpp"


def why_not_vllm() -> str | None:
    """Why `local` is llama.cpp on this machine, or None where it is vLLM. Shipped studies choose their form by it."""
    found = vllm_needs.obstacles(vllm_needs.find_executable(), memory=vllm_needs.LOCAL_MEMORY)
    return "vLLM " + ". It also ".join(each.cause for each in found) if found else None


# Every installed adapter, by the name that a study gives as `adapter`.
ADAPTERS: Installed[Adapter] = Installed("studyseal.adapters", Adapter, guard=True)


def resolve_alias(adapter: str, name: str, *, gpu: bool | None = None) -> str:
    """The adapter that runs the model called `name`: `adapter` itself, unless it stands for others.

    `gpu` says whether there is one where the model will run, if that is not this machine.
    """
    is_alias = adapter in ADAPTERS and ADAPTERS[adapter].stands_for
    return ADAPTERS[adapter].choose(name, gpu=gpu) if is_alias else adapter
