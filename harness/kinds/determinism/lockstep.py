"""Plans and sends episodes in lockstep: their prompts go through the engine as one batch, the same at every step."""

import itertools
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress

from studyseal.adapters.errors import EngineError
from studyseal.adapters.wire import Exchange, Observation
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.canonical import canonical, sha256
from studyseal.harness.kinds.determinism.foresee import refuse_unscorable
from studyseal.harness.plugins.kind import AttemptContext, Collected, observe_after
from studyseal.harness.study.prompts import Prompt
from studyseal.harness.verifiers.determinism.design import Design, Lockstep, Observed, Span, request_for
from studyseal.harness.verifiers.reading import usable_replies
from studyseal.harness.verifiers.versions import NEWEST


def in_batches(prompts: Iterable[Prompt], size: int) -> Iterator[tuple[Prompt, Lockstep]]:
    """Each prompt with its place. Batches follow the order of the rows, and none has a single member."""
    rest = iter(prompts)
    waiting = list(itertools.islice(rest, size + 2))
    if (size := min(size, len(waiting))) == 1:
        raise InputError("`lockstep` needs at least two prompts. Add some, or remove it.")
    while waiting:
        # One that would be left over is joined by the one before it, or else joins the last pair.
        count = size if len(waiting) != size + 1 else size - 1 if size > 2 else 3
        members, waiting = waiting[:count], [*waiting[count:], *itertools.islice(rest, count)]
        name = sha256(canonical([[each.item.id, each.messages()] for each in members]))[:16]
        cluster = min(sha256(canonical(each.messages())) for each in members)[:16]
        for place, prompt in enumerate(members):
            yield prompt, Lockstep(size=size, batch=name, cluster=cluster, members=len(members), place=place)


async def collect_batch(context: AttemptContext, design: Design) -> None:
    """Sends each step for all members at once, and stores it. It stops after a step in which any request failed."""
    server, before, nonce = context.server, context.before, secrets.token_hex(16)
    openings: list[Exchange | None] = [None] * len(context.batch)
    for number, [step] in enumerate(design.waves(before, None)):
        members = zip(context.batch, openings, strict=True)
        requests = [request_for(step, design, member.request, opening, hosted=False) for member, opening in members]
        refuse_unscorable(requests)
        salts = [f"{nonce}-{step.salt}-{place}" for place in range(len(requests))]
        sent = await server.in_lockstep(requests, step.state, salts, step.intent)
        replies, after = usable_replies(sent.by_prompt, NEWEST), None
        with suppress(EngineError):
            after = await observe_after(server, before, replies)
        observed = Observed(steps=((number, 0),), spans=(Span(before=before, after=after),), queues=(sent.queue,))
        await context.keep(Collected(sent.exchanges, observed.model_dump(mode="json", exclude_unset=True)))
        if len(replies) < len(requests):
            return
        before, openings = after or Observation(), list(sent.by_prompt) if number == 0 else openings
