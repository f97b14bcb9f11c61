"""A divergence's requests as shell commands. All that comes from the receipt is quoted, and in printable ASCII."""

import json
import shlex
from collections.abc import Iterator, Sequence

from studyseal.adapters.wire import Json
from studyseal.adapters.wire.requests import CACHE_CONTROLS
from studyseal.harness.repro.case import Case
from studyseal.harness.verifiers.determinism.sent import Answered, Request

SALTS = ("cache_salt", "prompt_cache_key")
FINISH = ("wait", '[ ! -e "$dir/failed" ] || exit 2')
BEGIN = 'rm -f "$dir/ended"'


def members(fields: Json) -> str:
    """A JSON object without its braces, so that the script can add to it."""
    return json.dumps(fields, separators=(",", ":"))[1:-1]


class Commands:
    """Requests that differ only in their cache controls share one of the `bodies`, which the script numbers from 1."""

    def __init__(self, case: Case) -> None:
        self.bodies: dict[str, int] = {}
        self.salted = False
        self.watches = case.sent.design.batch > 1 and case.boot.hosting is None
        self._case = case
        self.lines = list(self._repeats() if case.sent.design.contrast == "repeat" else self._contrast())

    def _contrast(self) -> Iterator[str]:
        waves = self._case.needed()
        for wave in waves:
            yield from ["restart"] * (wave[0].step.intent == "first")
            yield from self._batch(wave) if wave[1:] else self._send(wave[0], _name(wave[0]))
        for request in (request for wave in waves for request in wave if request.step.compared):
            boot = f" in boot {request.step.boot + 1}" * (self._case.sent.design.contrast == "boot")
            yield f"show {_name(request)} {shlex.quote(request.step.intent + boot)}"

    def _batch(self, wave: Sequence[Request]) -> Iterator[str]:
        early = sum(request.step.starts_early for request in wave)
        yield BEGIN
        for number, request in enumerate(wave, 1):
            yield from (f"{line} &" for line in self._send(request, _name(request)))
            yield from [f"running {early} >/dev/null"] * (number == early)
        yield f'echo "$(running {len(wave)}) of {len(wave)} requests were seen running at once."'
        yield from FINISH

    def _repeats(self) -> Iterator[str]:
        """Which of them differs is a matter of chance, so all are sent. Each place in a batch has its own cache."""
        design, answered = self._case.sent.design, self._case.sent.answered
        salt = {"cold": "$i", "warm": "$place", None: "1"}[design.state]
        if primer := next((each for each in answered if not each.step.compared), None):
            yield from self._in_batches(design.batch, self._send(primer, '"prime$i"', salt))
            yield from [': >"$dir/running"'] * self.watches
        repeat = next(each for each in answered if each.step.compared)
        yield from self._in_batches(design.chains, self._send(repeat, '"repeat$i"', salt))
        seen = f'echo "$(sort -n "$dir/running" | tail -n 1) of {design.batch} requests were seen running at once."'
        yield from [seen] * self.watches
        yield f'{_loop(design.chains)} show "repeat$i" times; done | sort | uniq -c'

    def _in_batches(self, count: int, sends: Sequence[str]) -> Iterator[str]:
        batch = self._case.sent.design.batch
        yield f"{_loop(count)} place=$(((i - 1) % {batch}))"
        yield f"  {'; '.join(sends)}{' &' * (batch > 1)}"
        if batch > 1:
            yield f"  [ $place -eq {batch - 1} ] || [ $i -eq {count} ] || continue"
            yield from [f'  running {batch} >>"$dir/running"'] * self.watches
            yield f"  {'; '.join([*FINISH, BEGIN])}"
        yield "done"

    def _send(self, request: Request | Answered, name: str, salt: str | None = None) -> list[str]:
        """With a `salt` of its own, it is in a loop, where its `place` is also its slot."""
        sent = json.loads(request.exchange.request)
        body = members({key: value for key, value in sent.items() if key not in ("model", *CACHE_CONTROLS)})
        fields = f'"$body{self.bodies.setdefault(body, len(self.bodies) + 1)}"'
        if salt and sent.pop("id_slot", None) is not None:
            fields += """',"id_slot":'$place"""
        if controls := {key: sent[key] for key in CACHE_CONTROLS if key in sent and key not in SALTS}:
            fields += shlex.quote(f",{members(controls)}")
        for key in (key for key in SALTS if key in sent):
            self.salted = True
            fields += f"""',"{key}":"'"$salt-{salt or request.step.salt}"'"'"""
        unload = """send unload '"keep_alive":0' "${base%/v1}/api/generate\""""
        return [*[unload] * bool(request.exchange.unload), f"send {name} {fields}"]


def _name(request: Request) -> str:
    return f"{request.step.intent}{request.position}"


def _loop(count: int) -> str:
    return f"i=0; while [ $((i += 1)) -le {count} ]; do"
