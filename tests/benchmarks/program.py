"""An agent program that costs next to nothing itself, with a system prompt as long as a real one's."""

import json
import os
import subprocess
import sys
from urllib.request import Request, urlopen

SYSTEM = "".join(f"Rule {number} says to work with care.\n" for number in range(1200))
TOOLS = [{"type": "function", "function": {"name": "shell", "parameters": {"properties": {"command": {}}}}}]
HEADERS = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}

messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": sys.argv[1]}]
while True:
    body = json.dumps({"messages": messages, "tools": TOOLS}).encode()
    with urlopen(Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, HEADERS)) as reply:
        messages.append(json.load(reply)["choices"][0]["message"])
    if not messages[-1].get("tool_calls"):
        break
    for call in messages[-1]["tool_calls"]:
        command = json.loads(call["function"]["arguments"])["command"]
        output = subprocess.run(["bash", "-c", command], capture_output=True, text=True, check=False).stdout
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
