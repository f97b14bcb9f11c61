"""An adapter for a baseline that is no model: it adds the numbers in the question, and never changes its mind."""

import json
import re

from studyseal import plugin


class Calculator(plugin.Adapter):
    runs_model = False

    async def send(self, model, request):
        question = next(message["content"] for message in request["messages"] if message["role"] == "user")
        total = sum(int(number) for number in re.findall(r"\d+", question))
        choice = {"index": 0, "message": {"role": "assistant", "content": str(total)}, "finish_reason": "stop"}
        return json.dumps({"model": model.name, "choices": [choice]}).encode()
