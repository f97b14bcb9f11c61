"""The fake engine's queue. It can be paused as vLLM's can, and its gauge then moves only when a request is aborted."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

Json = dict[str, Any]
# A status, and JSON, raw bytes, a tuple with the bytes of a stream's events, or None to drop the connection.
Response = tuple[int, Any]


class Queue:
    """`run` answers the requests of one batch, in their order. `pauses` counts the pauses so far."""

    def __init__(self, run: Callable[[Sequence[Json]], list[Response]], faults: set[str]) -> None:
        self.is_paused, self.pauses, self.waiting_gauge = False, 0, 0
        self._run, self._faults = run, faults
        self._waiting: list[tuple[Json, Future[Response]]] = []
        self._lock = threading.Lock()

    def wait_if_paused(self, body: Json) -> Response | None:
        """The reply to a request that comes during a pause, once there is one."""
        with self._lock:
            if not self.is_paused or "ignores_pause" in self._faults:
                return None
            self._waiting.append((body, reply := Future[Response]()))
        return reply.result()

    def page(self, path: str, body: Json) -> Json | None:
        """Answers the routes of vLLM's development mode."""
        if path == "/pause?mode=keep&clear_cache=false":
            self.is_paused, self.pauses = True, self.pauses + 1
        elif path == "/resume":
            self._resume()
        elif path == "/abort_requests":
            self._abort(body["request_ids"])
        elif path == "/server_info?config_format=json":
            policy = "fcfs" if "no_priority" in self._faults else "priority"
            return {"vllm_config": {"scheduler_config": {"policy": policy, "max_num_seqs": 256}}}
        elif path != "/is_paused":
            return None
        return {"is_paused": self.is_paused}

    def _abort(self, names: Sequence[str]) -> None:
        with self._lock:
            for entry in [each for each in self._waiting if f"cmpl-{each[0].get('request_id')}-0" in names]:
                self._waiting.remove(entry)
                self.waiting_gauge = len(self._waiting) + ("adds_to_batch" in self._faults)
                entry[1].set_result((200, {"choices": [{"text": "", "finish_reason": "abort"}]}))

    def _resume(self) -> None:
        with self._lock:
            batch, self._waiting, self.is_paused, self.waiting_gauge = self._waiting, [], False, 0
        if "no_priority" not in self._faults:
            batch.sort(key=lambda entry: entry[0].get("priority", 0))

        def answer() -> None:
            for (_, reply), response in zip(batch, self._run([body for body, _ in batch]), strict=True):
                reply.set_result(response)

        threading.Thread(target=answer, daemon=True).start()
