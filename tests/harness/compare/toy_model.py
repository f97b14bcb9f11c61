"""A fake server with a small made-up model behind it, which both writes replies and scores tokens."""

import math
import random
import re

from studyseal.testing import FakeServer

END, THINK = "<|im_end|>", "<think>"
# The model may write " sea" and then "weed", which the tokenizer takes as one token.
WORDS = [" sea", "weed", " seaweed", *(f" w{letter}" for letter in "abcdefghij"), END, THINK]
PIECES = re.compile(r"<\|im_end\|>|<think>|\s?\w+?(?=weed\b)(?<! sea)|\s?\w+|.", re.DOTALL)


class ToyModel(FakeServer):
    """Each token's logit is drawn from the text before it. `noise` is added to it, as rounding would.

    Other `weights` give another model. A reply ends after `length` tokens, and `template` opens each prompt. Without
    `lists_tokens`, replies have only text and counts, as a provider's do.
    """

    def __init__(self, dialect="vllm", *, weights=0, noise=0.0, length=40, lists_tokens=True, template="user"):
        super().__init__(dialect, model="toys/toy")
        self.weights, self.noise, self.length = weights, noise, length
        self.lists_tokens, self.template, self.thinks = lists_tokens, template, False
        self.texts = dict(enumerate(WORDS))
        self.asked = []

    def tokenize(self, text):
        pieces = PIECES.findall(text)
        ids = [WORDS.index(each) if each in WORDS else random.Random(each).randrange(99, 2**30) for each in pieces]
        self.texts.update(zip(ids, pieces, strict=True))
        return ids

    def templated(self, body):
        return f"{self.template}: {' '.join(message['content'] for message in body['messages'])}\n"

    def ranked(self, ids):
        """Each word's logprob and id after these tokens, likeliest first."""
        text = "".join(self.texts[id_] for id_ in ids)
        written = text.rpartition("\n")[2]
        own, rounding = random.Random(f"{self.weights}{text}"), random.Random(f"rounding{text}")
        logits = [own.gauss(0, 1.5) + rounding.gauss(0, self.noise) for _ in WORDS]
        logits[1] += 0 if written.endswith(" sea") else -30
        logits[-2] += 30 if written.count(" ") >= self.length else -30
        logits[-1] += 30 if self.thinks and not written else -30
        total = math.log(sum(map(math.exp, logits)))
        return sorted(((logit - total, id_) for id_, logit in enumerate(logits)), reverse=True)

    def scored(self, before, id_):
        ranked = self.ranked(before)
        return next((logprob for logprob, each in ranked if each == id_), -40.0), ranked

    def serve(self, path, body):
        if not isinstance(body.get("prompt"), list):
            return self._write(path, body)
        self.asked.append(ids := body["prompt"])
        if path == "/completion":
            [[forced, _]] = body["logit_bias"]
            id_ = self.tokenize(forced)[0] if isinstance(forced, str) else forced
            logprob, ranked = self.scored(ids, id_)
            rivals = [{"token": WORDS[each].replace(END, ""), "logprob": value, "id": each} for value, each in ranked]
            entry = {"id": id_, "token": self.texts[id_].replace(END, ""), "logprob": logprob}
            return 200, {"completion_probabilities": [entry | {"top_logprobs": rivals[: body["n_probs"]]}]}
        listed = [None]
        for place, id_ in enumerate(ids[1:], 1):
            logprob, ranked = self.scored(ids[:place], id_)
            pairs = [*ranked[:2], (logprob, id_)]
            listed.append({each: {"logprob": value, "decoded_token": self.texts[each]} for value, each in pairs})
        last = {WORDS[each]: value for value, each in self.ranked(ids)}
        return 200, {"choices": [{"prompt_logprobs": listed, "logprobs": {"top_logprobs": [last]}}]}

    def _write(self, path, body):
        status, reply = super().serve(path, body)
        if "Describe" not in str(body):
            return status, reply
        prompt, ids, entries = self.tokenize(self.templated(body)), [], []
        while len(ids) < body["max_tokens"] and WORDS.index(END) not in ids:
            logprob, id_ = self.ranked(prompt + ids)[0]
            if is_stopped := WORDS[id_] in body.get("stop", ()):
                break  # llama.cpp lists no token of a stop string.
            ids.append(id_)
            entries.append({"token": WORDS[id_], "logprob": logprob, "id": id_})
        text = "".join(WORDS[id_] for id_ in ids)
        choice = {"message": {"content": text.replace(END, "").replace(THINK, "")}}
        choice |= {"finish_reason": "stop" if END in text or is_stopped else "length"}
        choice |= {"logprobs": {"content": entries}} if self.lists_tokens else {}
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(ids)}
        return 200, {"id": reply["id"], "model": self.model, "choices": [choice], "usage": usage}

    def page(self, path, body):
        if path == "/tokenize":
            ids = self.tokenize(self.templated(body) if "messages" in body else body.get("prompt", body.get("content")))
            return 200, {"tokens": ids, "count": len(ids)}
        if path == "/detokenize":
            text = "".join(self.texts.get(id_, "?") for id_ in body["tokens"])
            return 200, {"prompt": text, "content": text}
        return (200, {"prompt": self.templated(body)}) if path == "/apply-template" else super().page(path, body)
