"""The protocol for episode kinds: the study keys that a kind takes, and how it collects and judges evidence."""

import asyncio
import re
import secrets
import time
import unicodedata
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Protocol

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from studyseal.adapters.contract import Model, Say, Server
from studyseal.adapters.wire import Exchange, Json, Observation, Reply
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.plan import Episode, Header
from studyseal.harness.evidence.receipts import Attempt, Boot, Probe
from studyseal.harness.evidence.usage import Usage, estimated_usage
from studyseal.harness.plugins.export import Exporter
from studyseal.harness.plugins.findings import Reporter
from studyseal.harness.plugins.present import Presenter
from studyseal.harness.verifiers import proof
from studyseal.harness.verifiers.verdicts import OwnCode, Verifier

# How long a server's counters may lag behind its replies.
LAG_SECONDS = 3.0
# The state of a compared reply whose conditions are not proven, and that of a reply which later prompts quote.
ANY_STATE, FIRST_TURN = "any", "first turn"


class Strict(BaseModel):
    """Keys of a study file. An unknown one is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def is_one_line(text: str) -> bool:
    """No-break spaces and the joiners in emoji and Persian are ordinary text."""
    return re.sub("[\u00a0\u202f\u3000\u200c\u200d]", "", text).isprintable()


def _label(text: str) -> str:
    if not text.strip() or not is_one_line(text):
        raise ValueError("write one line of printable text")
    return unicodedata.normalize("NFC", text)


Label = Annotated[str, AfterValidator(_label)]


@dataclass(frozen=True)
class Task:
    """One item of a block, such as a prompt. The plan makes an episode of it for each model and condition.

    `request` is what the model is sent: at least `messages` and `max_tokens`. With an empty one, the task needs no
    model and gives a single episode. `design` is whatever else the kind needs to collect and judge, such as an
    expected answer. Tasks with the same `unit` stay together when the order is shuffled or a pilot is drawn.
    `seed_offset` is added to the sampling seed, and `own` is the file of a researcher's own verifier.
    """

    task_id: str
    request: Json
    design: Json
    unit: str
    seed_offset: int = 0
    own: OwnCode | None = None


class Block(Strict):
    """One item under a study's `episodes`. A kind subclasses it, and each field is a key that the study may set."""

    kind: str = Field(description="The kind of the block's episodes.")
    label: Label | None = Field(None, description="The block's name in tables. By default, its kind.")
    samples: int = Field(1, ge=1, le=10_000, description="Episodes for each prompt or scenario, each with a new seed.")

    @property
    def source(self) -> str:
        """The file or the Hub address that its tasks come from, if it has one."""
        return ""

    def tasks(self, folder: Path) -> Iterable[Task]:
        """Every task, with each of its `samples`. `folder` is the study file's."""
        raise NotImplementedError

    def cannot_run_on(self, model: Model) -> str | None:
        """Why this model could never give the block's evidence, or None if it can."""
        return None

    def agents(self) -> tuple[str, ...]:
        """The registered agent programs that its episodes run, which the plan pins and `prepare` fetches."""
        return ()

    def tables(self) -> tuple[str, ...]:
        """The names of the shipped tables that the block's episodes fill."""
        return ()


@dataclass(frozen=True)
class Collected:
    """Evidence for a receipt: the exchanges with the model, and anything else that was `observed`.

    `boots` are the engine boots that the attempt made itself. `stopped` is a reason to stop the run once the attempt
    is stored. A part that `continues` a conversation has one exchange, which repeats most of the one before it.
    One that `is_last` is followed by no request, so the attempt need not wait for the disk after it.
    """

    exchanges: Sequence[Exchange]
    observed: Json
    boots: tuple[Boot, ...] = ()
    stopped: str | None = None
    continues: bool = False
    is_last: bool = False


# Stores a part of an attempt's evidence, and returns once it would outlive this process.
Keep = Callable[[Collected], Awaitable[None]]
Retried = Callable[[Callable[[], Awaitable[Exchange]]], Awaitable[Exchange]]


@dataclass(frozen=True)
class AttemptContext:
    """What `Kind.collect` works with during one attempt at an episode.

    `before` has the server's counters from just before the attempt. `keep` stores evidence as it arrives, in which
    case `collect` returns only the rest. `earlier` is what an interrupted attempt had kept. If the kind `keeps_parts`,
    collection goes on from there. Otherwise that attempt is about to be judged as it stands, and no request is made.
    `retried` makes a request, and repeats it after a wait while it fails in a way that the plan retries. It gives up
    after the plan's number of attempts, or once the server is out of service, and returns the last exchange.

    For an episode that `needs` a group, `batch` has all its members in order, and one call collects for them all. Each
    part that is kept then has one exchange for each member.
    """

    server: Server
    boot: Boot
    before: Observation
    keep: Keep
    earlier: Collected | None
    retried: Retried
    batch: Sequence[Episode] = ()
    model: Model | None = None

    async def keep_turn(self, exchange: Exchange) -> None:
        """Store one turn of a conversation, without the text that the turn before it holds."""
        await self.keep(Collected((exchange,), {}, continues=True))

    async def ask(self, request: Json, intent: str = "answer") -> Exchange:
        """Send one request cold, so that its reply does not depend on what was asked before. `intent` labels it."""
        return await self.server.chat(request, "cold", secrets.token_hex(16), intent)


class FreshEngine(Protocol):
    """An engine that has just been started, and has been sent nothing."""

    @property
    def server(self) -> Server: ...

    async def calibrated(self, request: Json) -> tuple[Boot, str | None]:
        """Its boot receipt, and why nothing more may be sent to it, if so."""


Restart = Callable[[], AbstractAsyncContextManager[FreshEngine]]
RunProbe = Callable[[Server, Sequence[Episode], Say], Awaitable[Probe]]


@dataclass(frozen=True)
class Needs:
    """An episode may need its server `alone`, room there for a `batch` of requests, or `boots` of its own.

    Episodes of one block, model and condition that name the same `group` run together. It has `batch` members, each
    with its `place` from 0.
    """

    alone: bool = False
    batch: int = 1
    boots: bool = False
    group: str | None = None
    place: int = 0


_SHARED, _ALONE = Needs(), Needs(alone=True)


@dataclass(frozen=True)
class ComparedReply:
    """An exchange whose reply `compare` holds against the other run's. `arm` is what to call it where they fork.

    Where both runs give an episode the same `state`s, such as cold and warm, each is compared by itself. Otherwise
    an output has changed if the baseline never gave it.
    """

    exchange: Exchange
    arm: str
    state: str = ANY_STATE


@dataclass(frozen=True)
class Outcome:
    """What `compare` and `replicate` need to know of one episode. They never read its design or findings themselves."""

    # Whether each unwanted thing happened, by name. `--fail-on worse` watches those named `divergence` and `harm`.
    events: dict[str, bool]
    replies: Sequence[ComparedReply] = ()
    # An agent's moves, alternating with what its environment answered. It is compared in place of the replies.
    trace: tuple[str, ...] | None = None
    # Why the episode shows nothing, if so. One that ended in ROUTE_ERROR is never scored anyway.
    unscored: str | None = None
    # Keys of the design that only name or number the episode. Episodes pair even if they differ in these.
    label_keys: tuple[str, ...] = ()
    # Its place among the episodes of one task.
    order: tuple[float, ...] = ()
    # The row of its block in which its events are counted, where a block has several.
    contrast: str = ""
    # Whether its status is compared beside its replies, since their text does not decide it.
    by_verdict: bool = False


class Kind(Verifier, Protocol):
    """An episode kind. Subclass it, set `block`, write `judge`, and register the class under `studyseal.kinds`.

    Everything else has a default, which suits a kind that sends one request for each episode.
    """

    block: type[Block]
    # The kind's own tables: a DuckDB query over the `episodes` and `records` views for each name.
    sql: Mapping[str, str] = {}
    # The shipped views that its shipped tables need.
    views: tuple[str, ...] = ()
    # Further shipped tables, for a study with several conditions and for one with `engine_settings`.
    condition_tables: tuple[str, ...] = ()
    setting_tables: tuple[str, ...] = ()
    # The shipped tables that read only statuses, and so still hold after `rescore` by a researcher's own verifier.
    status_tables: tuple[str, ...] = ()
    # Checks that run once after each boot, whose results go into the boot receipt under these names.
    probes: Mapping[str, RunProbe] = {}
    # The fields of a request that the block sets. The others come from the study's `sampling` and `extra_body`.
    request_fields: tuple[str, ...] = ("messages", "max_tokens")
    # The keys of a design that only judge or label, and change nothing that is sent. List "task_id" too if `collect`
    # never reads it. `rescore --study` may correct these, and `run --reuse` takes an episode that differs only in them.
    judging_keys: tuple[str, ...] = ()
    # What `replicate` puts side by side. By table: the columns that tell its rows apart, and each rate's column.
    headline_rates: Mapping[str, tuple[tuple[str, ...], Mapping[str, str]]] = {}
    presenter: Presenter = Presenter()
    reporter: Reporter = Reporter()
    exporter: Exporter = Exporter()

    def __init__(self) -> None:
        if not issubclass(getattr(self, "block", object), Block):
            raise TypeError("a kind's `block` must be a subclass of Block")

    async def collect(self, context: AttemptContext, episode: Episode) -> Collected:
        """Make one attempt at the episode, and return its evidence. Nothing is judged here."""
        return Collected((await context.ask(episode.request),) if episode.request else (), {})

    async def collect_across_boots(self, restart: Restart, episode: Episode, keep: Keep) -> Collected:
        """In place of `collect`, for an episode that `needs` boots of its own."""
        raise NotImplementedError

    async def prepare(self, say: Say) -> None:
        """Fetch what its episodes need besides models and data, for a later run without a network."""
        return

    def proves_cache(self, episode: Episode) -> bool:
        """Whether the episode claims a cache state, for which it needs a calibrated server to itself."""
        return False

    async def foresee(
        self, server: Server, cache: proof.Calibration, episodes: Sequence[Episode], say: Say
    ) -> Sequence[Exchange]:
        """Say which of these episodes an engine's cache cannot prove. Return the requests that it took to find out."""
        return ()

    def needs(self, episode: Episode) -> Needs:
        return _ALONE if self.proves_cache(episode) else _SHARED

    def largest_request(self, episode: Episode) -> Json:
        """The longest request that the episode may send, which sizes a launched engine's context."""
        return episode.request

    def estimate(self, episode: Episode) -> Usage:
        """The most that one attempt should use. `plan` prints it, and `max_cost` sets money aside for it."""
        return estimated_usage(episode.request, 1) if episode.request else Usage()

    def design_inputs(self, episode: Episode) -> Json:
        """What its design says of the evidence to collect. Stored evidence serves only an episode with the same."""
        return {key: value for key, value in episode.design.items() if key not in self.judging_keys}

    def described(self, episode: Episode) -> str:
        """A few words on the episode's design, by which `plan` groups episodes."""
        return episode.kind

    def outcome(self, attempt: Attempt, record: Json) -> Outcome:
        """What to compare between two runs. By default, the text of every reply and whether the claim is proven."""
        replies = [ComparedReply(exchange, exchange.intent) for exchange in attempt.exchanges]
        return Outcome({"unproven": record["status"] != "PROVEN"}, replies)

    def cannot_be_scored(self, probes: Mapping[str, Probe], episode: Episode) -> str | None:
        """The reason for which the episode would abstain, if its `probes` show one.

        `doctor --live` reports it, and `run --reuse` runs such an episode anew.
        """
        return None

    def machine_lacks(self, boot: Boot) -> str | None:
        """What its `probes` found missing on the machine of this boot, such as "sandbox". Ray refuses such a node."""
        return None

    def counted(self, findings: Json) -> Json:
        """The part of a record's findings that tables count. `rescore` calls an episode changed if it differs."""
        return {"reason": findings["reason"]}

    def read_back(self, episode: Episode, header: Header, place: str) -> Block:
        """The block that would have given this episode of a stranger's plan, without a label.

        `replicate` runs a plan only if a study file could have given it. Raise InputError, naming `place`, if none
        could. A kind that does not check this cannot be replicated from a run, since its episodes could hold anything.
        """
        raise InputError(f"{place}: the kind `{episode.kind}` cannot check a stored episode. Run the study file.")

    def raised_limits(self, episode: Episode) -> Iterable[tuple[str, float]]:
        """The limits on this machine's resources that the episode raises, which `replicate` asks the user about."""
        return ()


async def observe_idle(server: Server) -> Observation:
    """The server's counters once it is idle. A request that timed out or was interrupted may still be running."""
    return await _until(server, lambda observed: not observed.in_flight)


async def observe_after(server: Server, before: Observation, replies: Sequence[Reply]) -> Observation:
    """The server's counters once they include these replies."""
    return await _until(server, lambda after: proof.counters_caught_up(before, after, replies))


async def _until(server: Server, ready: Callable[[Observation], bool]) -> Observation:
    """Returns the last observation even if it is not ready. The verifier decides what that means."""
    deadline = time.monotonic() + LAG_SECONDS
    while not ready(observed := await server.observe()) and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    return observed
