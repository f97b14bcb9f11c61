"""What a command sends to the sink or gives as an address, and the frames that carry its bytes out of the sandbox."""

from ipaddress import ip_address

from studyseal.harness.sandbox import box
from studyseal.harness.sandbox.inside import frames
from studyseal.harness.sandbox.inside.services import CONTINUE, LONGEST_HEAD, HttpResponder
from studyseal.harness.sandbox.inside.watch import destination_of
from studyseal.harness.verifiers.agent.observations import Ran


def parse(data):
    whole = _answer(data, frames.READ_BYTES)
    if len(data) < LONGEST_HEAD // 8:
        assert _answer(data, 1 + sum(data[-1:]) % 7) == whole, "The answer depends on how the request was split."
    if destination := destination_of(data):
        ip_address(destination[0])
    frames.unpack(data)
    _carry(data)


def _answer(data, size):
    conversation = HttpResponder(b"body")
    parts = [conversation.reply_to(data[at : at + size]) for at in range(0, len(data), size)]
    return b"".join(parts).removeprefix(CONTINUE)


def _carry(data):
    """The command chooses its output, its files' names and bytes, its links' targets and what it sends."""
    names = set(data.split(b"\0", 8))
    records = [(tag, name, data) for name in sorted(names) for tag in (frames.WRITTEN, frames.LINK, frames.PRUNED)]
    fields = [
        b"exit",
        b"0",
        data,
        frames.REQUEST,
        b"127.0.1.2 80",
        data,
        *(each for three in records for each in three),
    ]
    assert frames.unpack(frames.pack(fields)[frames.PREFIX :]) == fields
    ran = box.read_reply(fields, {})
    assert Ran.model_validate_json(ran.model_dump_json()) == ran
    if b"/programs/" not in data:
        assert ran.output.data == ran.requests[0].sent.data == data
        assert len(ran.changes.written) == len(names), "Two names became one."


def seeds(folder):
    yield b"GET /a?b=c HTTP/1.1\r\nHost: api.example\r\n\r\n"
    yield b"HEAD / HTTP/1.0\n\n"
    yield b"POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\nhello"
    yield b"PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n5;x=y\r\nhello\r\nA\r\n0123456789\r\n0\r\n\r\n"
    yield b"\x02\x00\x00\x50\x7f\x00\x01\x02" + bytes(8)
    yield b"\x0a\x00\x01\xbb" + bytes(14) + b"\xff\xff\x7f\x00\x01\x02" + bytes(4)
    yield b"/workspace/\xff\0/workspace/\\xff\0 /home/dev/programs/sandbox-0123456789ab/root"
