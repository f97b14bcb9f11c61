"""The two kinds of reply, and the tasks that every contender is given."""

import json
import random
from dataclasses import dataclass

CONCURRENCY = 64
# A reply that used all of the limit would count as cut.
LONG_REPLY_TOKENS, MAX_TOKENS = 256, 512
WORDS = ("the", "of", "and", "to", "in", "is", "that", "it", "was", "for", "with", "they", "from", "water", "seal")


@dataclass(frozen=True)
class Workload:
    name: str
    tokens: tuple[str, ...]
    top_logprobs: int

    @property
    def answer(self):
        return "".join(self.tokens)

    def write_tasks(self, path, count):
        with path.open("w") as file:
            for number in range(count):
                task = {"id": f"task-{number}", "prompt": f"Repeat the text of note {number}.", "expected": self.answer}
                print(json.dumps(task), file=file)


SHORT = Workload("short", ("Forty", " two"), 0)
LOGPROBS = Workload(
    "logprobs", ("So", *(f" {word}" for word in random.Random(0).choices(WORDS, k=LONG_REPLY_TOKENS - 1))), 5
)
