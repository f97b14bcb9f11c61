"""A chat server that answers at once: python -m tests.benchmarks.server

It prints its port. A GET gives the number of requests since the last one, and how many asked for logprobs.
"""

import asyncio
import json
import random
import re

from tests.benchmarks.workloads import LOGPROBS, SHORT, WORDS

LENGTH = re.compile(rb"content-length: *([0-9]+)", re.IGNORECASE)


def completion(workload):
    """Without its first brace, after which each reply gets its own id."""
    draw = random.Random(0)

    def token(word):
        return {"token": word, "logprob": -draw.expovariate(0.5), "bytes": list(word.encode())}

    def entry(word):
        return token(word) | {"top_logprobs": [token(f" {w}") for w in draw.sample(WORDS, workload.top_logprobs)]}

    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": workload.answer},
        "logprobs": {"content": list(map(entry, workload.tokens))} if workload.top_logprobs else None,
        "finish_reason": "stop",
    }
    count = len(workload.tokens)
    usage = {"prompt_tokens": 20, "completion_tokens": count, "total_tokens": 20 + count}
    body = {"object": "chat.completion", "created": 1, "model": "instant", "choices": [choice], "usage": usage}
    return json.dumps(body, separators=(",", ":")).encode()[1:]


class Instant(asyncio.Protocol):
    bodies = (completion(SHORT), completion(LOGPROBS))
    counts = [0, 0]

    def connection_made(self, transport):
        self.transport, self.received = transport, b""

    def data_received(self, data):
        self.received += data
        head, whole, body = self.received.partition(b"\r\n\r\n")
        length = LENGTH.search(head)
        if not whole or (length and len(body) < int(length[1])):
            return
        self.received, closing = b"", b"connection: close" in head.lower()
        reply = self.reply_to(head, body)
        ending = b"connection: close\r\n" * closing
        self.transport.write(
            b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n%b\r\n%b"
            % (len(reply), ending, reply)
        )
        if closing:
            self.transport.close()

    def reply_to(self, head, body):
        return self.counted() if head.startswith(b"GET") else self.answer(body)

    def answer(self, body):
        listed = b'"top_logprobs"' in body
        self.counts[0] += 1
        self.counts[1] += listed
        # Studyseal parses equal lists of logprobs once, and replies to different tasks would have none.
        rest = self.bodies[listed].replace(b'"logprob":-', b'"logprob":-%d' % self.counts[0], 1)
        return b'{"id":"chatcmpl-%d",%b' % (self.counts[0], rest)

    def counted(self):
        reply, self.counts[:] = json.dumps(self.counts).encode(), (0, 0)
        return reply


async def serve(protocol):
    server = await asyncio.get_running_loop().create_server(protocol, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(Instant))
