"""What crosses between the driver and a worker: models and requests one way, and evidence, notices and logs back."""

import asyncio
import pickle
from collections import Counter, deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from studyseal.adapters import serve
from studyseal.adapters.contract import Model
from studyseal.adapters.errors import ModelError
from studyseal.adapters.wire import Json
from studyseal.harness.evidence.plan import Plugin
from studyseal.harness.plugins.kind import Collected, Keep
from studyseal.harness.plugins.registry import missing_plugins
from studyseal.harness.study.files import SHIPPED_FOLDER

T = TypeVar("T")
MESSAGE_BYTES = 2**20


@dataclass(frozen=True)
class Assignment:
    """A model as the driver hands it to a node, where the driver's files may be missing.

    `files` are those that the model's `args` name on the driver. A `shipped` study is in each node's own install.
    `plugins` are those of the plan that the node needs: every kind, and this model's adapter.
    """

    label: str
    model: Model
    files: tuple[Path, ...]
    shipped: bool
    plugins: tuple[Plugin, ...]

    @classmethod
    def of(cls, label: str, model: Model, pinned: Iterable[Plugin] = ()) -> "Assignment":
        folder = model.folder
        files = (path.relative_to(folder) if folder in path.parents else path for path in serve.input_files(model))
        plugins = (pin for pin in pinned if pin.group == "kinds" or pin.name == model.adapter)
        return cls(label, model, tuple(files), folder == SHIPPED_FOLDER, tuple(plugins))

    def here(self, empty: Path) -> Model:
        """The model on this node, in the `empty` folder if the study's is not here. Raises if anything is missing."""
        if problems := list(missing_plugins(self.plugins)):
            raise ModelError("\n".join(problems))
        model = self.model
        folder = SHIPPED_FOLDER if self.shipped else model.folder
        program = [Path(model.executable)] if model.executable and "/" in model.executable else []
        for path in (*filter(None, [model.path]), *program, *(folder / name for name in self.files)):
            if not path.exists():
                raise ModelError(
                    f"{self.label} needs {path}, which is not there. No file is sent to a node, so put it at that "
                    "path on each one."
                )
        return replace(model, folder=folder if folder.is_dir() else empty)


@dataclass(frozen=True)
class Spool:
    """A file of a model's requests on a node, which an adapter reads more than once. They may not fit in memory."""

    path: Path

    def __iter__(self) -> Iterator[Json]:
        with self.path.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)


def batches(requests: Iterable[Json]) -> Iterator[bytes]:
    """The bytes of a `Spool`, in pieces that each fit a message."""
    batch = bytearray()
    for request in requests:
        if len(batch) >= MESSAGE_BYTES:
            yield bytes(batch)
            batch.clear()
        batch += pickle.dumps(request)
    yield bytes(batch)


@dataclass(frozen=True)
class News:
    """A worker's new notices, and what was added to each log, by its path. There is `more` if it did not fit."""

    notices: list[str]
    logs: dict[str, bytes]
    more: bool


class Outbox:
    """A worker's notices and engine logs, until the driver takes them."""

    def __init__(self, logs: Path) -> None:
        self.logs = logs
        self._notices: deque[str] = deque()
        self._taken: Counter[Path] = Counter()

    def say(self, text: str) -> None:
        self._notices.append(text)

    def take(self) -> News:
        added, room = {}, MESSAGE_BYTES
        for log in sorted(self.logs.glob("engine-*.log")):
            if log not in self._taken or log.stat().st_size > self._taken[log]:
                with log.open("rb") as file:
                    file.seek(self._taken[log])
                    added[str(log)] = piece = file.read(room)
                self._taken[log] += len(piece)
                room -= len(piece)
        return News([self._notices.popleft() for _ in range(len(self._notices))], added, not room)


@dataclass(frozen=True)
class Part:
    """Evidence that an unfinished attempt wants stored before it goes on."""

    collected: Collected


async def parts_then_result(attempt: Callable[[Keep], Coroutine[Any, Any, T]]) -> AsyncGenerator[Part | T, None]:
    """Runs an attempt on a worker. Each item answers one call, and the driver calls again once it has stored a part.

    So an attempt that keeps nothing takes one call, and nothing arrives after the driver has stopped asking.
    """
    ready: asyncio.Queue[tuple[Part, asyncio.Event] | None] = asyncio.Queue()

    async def keep(collected: Collected) -> None:
        if task.cancelling():
            # The worker is stopping, so the driver would never ask for this part.
            raise asyncio.CancelledError
        ready.put_nowait((Part(collected), stored := asyncio.Event()))
        await stored.wait()

    task = asyncio.create_task(attempt(keep))
    task.add_done_callback(lambda _: ready.put_nowait(None))
    while kept := await ready.get():
        part, stored = kept
        yield part
        stored.set()
    yield task.result()
