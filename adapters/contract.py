"""What the harness hands to an adapter, and what it gets back."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from studyseal.adapters.wire import Exchange, Json, Observation, Price, State
from studyseal.adapters.wire.stored import NO_MODEL
from studyseal.adapters.withheld import Withheld

if TYPE_CHECKING:
    from studyseal.adapters.transport import Client

Say = Callable[[str], None]


@dataclass(frozen=True)
class Model:
    """A study's model, with the paths and addresses that stay out of the plan.

    `name` is a Hub name, the name that an attached server knows, or the last part of `path`.
    `folder` is the study file's, against which an engine resolves relative paths in `args`. Only a hosted model has
    a `provider`. `batch` is the most requests that one of its episodes needs to run at once. `args` and `env` are the
    real ones, and `withheld` has the form in which they may be sealed.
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
    price: Price | None = None
    inference: bool = False
    prefix_caching: bool = True
    replicas: int = 1
    batch: int = 1
    withheld: Withheld = field(default_factory=Withheld, repr=False)

    @property
    def is_launched(self) -> bool:
        return self.base_url is None and self.provider is None and self.adapter not in ("command", NO_MODEL)


@dataclass(frozen=True)
class Launch:
    """How to start an engine, and what the boot receipt says about the program and weights that were asked for."""

    command: tuple[str, ...]
    env: Mapping[str, str]
    key_variable: str
    asked: Json
    tokenizer: Path | None = None
    threads_flag: str | None = None


@dataclass(frozen=True)
class Placement:
    """The devices that one engine may use. None leaves it all that the harness has."""

    gpus: tuple[str, ...] | None = None
    cores: tuple[int, ...] | None = None


class Server(Protocol):
    """A running engine. `reported` holds only what the server said about itself."""

    reported: Json

    async def chat(self, request: Json, state: State, salt: str, intent: str) -> Exchange:
        """Send `request` once, with the fields that ask for `state`. A warm request repeats its cold one's salt."""

    async def check(self) -> None:
        """Raise unless the server is up and accepts our key."""

    async def observe(self) -> Observation:
        """Raises EngineError when the server cannot be reached."""

    async def count_tokens(self, request: Json) -> int | None:
        """The length of the templated prompt, or None if the server will not say."""


class SilentServer:
    """A server that says nothing about itself."""

    def __init__(self) -> None:
        self.reported: Json = {}

    async def chat(self, request: Json, state: State, salt: str, intent: str) -> Exchange:
        raise TypeError("a claim without a model sends no request")

    async def check(self) -> None:
        return

    async def observe(self) -> Observation:
        return Observation()

    async def count_tokens(self, request: Json) -> int | None:
        return None


class Adapter(Protocol):
    """One module for each kind of engine. ADVICE maps each way that calibration fails to the flag that fixes it."""

    ADVICE: dict[str, str]

    def gpus_needed(self, model: Model) -> int | None:
        """How many GPUs one engine takes where there are any. None means all that it can see."""

    def check(self, model: Model) -> None:
        """Raise if the model could not be launched, without fetching its weights."""

    async def prepare(self, model: Model, requests: Iterable[Json], say: Say) -> Launch:
        """Fetch whatever a launch needs, with a context that holds every one of `requests`.

        Those can be read more than once.
        """

    async def connect(self, client: "Client", model: Model, launch: Launch | None, log: str) -> Server:
        """Describe a server that is up. `launch` and `log` are given only for one that the harness started."""
