"""The adapter for llama.cpp's server. `cache_prompt: false` is cold and `true` is warm; it ignores salts.

`conda` and `weights` are imported where they are used, since planning a study should not load their clients.
"""

import asyncio
import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from studyseal.adapters.contract import Adapter, Diagnosis, EngineServer, Launch, Model, Say
from studyseal.adapters.engine import process, quantiser
from studyseal.adapters.errors import EngineError, ModelError
from studyseal.adapters.files import sha256_of
from studyseal.adapters.lockstep import SentBatch, watch_start
from studyseal.adapters.privacy import public_name
from studyseal.adapters.providers import PROVIDERS
from studyseal.adapters.relay import AgentCall, forward
from studyseal.adapters.transport import Client, observation, template_digest
from studyseal.adapters.wire import Exchange, Json, Observation, State
from studyseal.adapters.wire.stored import LIST_PATH, Format, Queue, routed
from studyseal.adapters.withheld import names_in_request

PACKAGE = "llama.cpp"
SPECS = ("llama.cpp ==9222 cpu*",)
INSTALLED_BYTES = 12 * 10**8
METRICS = {
    "llamacpp:prompt_tokens_total": "uncached_prompt_tokens",
    "llamacpp:tokens_predicted_total": "generated_tokens",
    "llamacpp:requests_processing": "running",
    "llamacpp:requests_deferred": "waiting",
    "llamacpp:n_decode_total": "steps",
}
# The metrics page is written with C++'s default precision, so 1,234,567 reads as 1.23457e+06.
METRICS_DIGITS = 6
# Each slot's context takes its memory at the start, so many slots get no more than they need.
MANY_SLOTS, SMALLEST_OF_MANY = 8, 1024
# The route that takes a list of prompts would ignore these fields.
CHAT_ONLY = ("tools", "response_format")
TOKENISATION_PROBE = "It's 12,345.67 m²; they'll\tsay:\n\n  «naïve» café_au_lait(x) 東京 Привет 🙂"


class LlamaCpp(Adapter):
    reach = "engine"
    title = "llama.cpp"
    as_provider = scoring = "llamacpp"
    unquantised_dtype = "f32"
    has_completions = has_counters = has_lockstep = True
    dtypes = (*quantiser.DTYPES, *Adapter.dtypes)
    reserved_flags = (
        *("--host", "--port", "--api-key", "--api-key-file"),
        *("-m", "--model", "-mu", "--model-url", "-hf", "-hfr", "--hf-repo", "-a", "--alias"),
    )
    advice = {
        "count_missing": "This server reports no `timings.cache_n`. Use a newer llama-server, or the pinned one.",
        "no_hit": "Start llama-server with -np 1 --cache-prompt, and point `base_url` at one server, not at replicas.",
        "cold_hit": "The server ignores `cache_prompt: false`. "
        "Point `base_url` at llama-server itself, not at a gateway.",
        "cache_on": "The server ignores `cache_prompt: false`. Use the pinned llama-server.",
    }

    def formats(self, model: Model) -> tuple[Format, ...]:
        return PROVIDERS[self.as_provider].formats

    def diagnosis(self, name: str) -> Diagnosis:
        from studyseal.adapters.engine import conda

        if conda.installed(prefix := conda.prefix_of(PACKAGE, SPECS)):
            return Diagnosis(name, "ok", str(prefix))
        return Diagnosis(name, "note", "not installed yet. The first run that needs it installs it")

    def gpus_needed(self, model: Model) -> int | None:
        """The pinned build uses no GPU. Any other spreads its layers over all that it sees."""
        return None if model.executable else 0

    def check(self, model: Model) -> None:
        from studyseal.adapters.engine import conda, weights

        if model.executable:
            self.executable(model)
        uses_pinned = not model.executable or model.dtype in quantiser.DTYPES
        installs = uses_pinned and not conda.installed(conda.prefix_of(PACKAGE, SPECS))
        missing = weights.size_of(model, weights.gguf_patterns(model)).missing
        converted = weights.space_to_convert(model, missing) if weights.locate(model) is None else 0
        weights.require_space(model.name, missing, converted + installs * INSTALLED_BYTES)

    async def prepare(self, model: Model, requests: Iterable[Json], say: Say) -> Launch:
        from studyseal.adapters.engine import conda, weights

        asked: Json
        if model.executable:
            program: tuple[str, ...] = (self.executable(model),)
            asked = {"executable_sha256": sha256_of(Path(program[0]))}
        else:
            prefix = await conda.install(PACKAGE, SPECS, say)
            # The CPU build has a Vulkan backend, which would otherwise take any graphics card that it finds.
            program = (str(prefix / "bin" / "llama-server"), "--device", "none")
            asked = {"packages": conda.installed(prefix)}
        weights.require_same_tokens(model, requests)
        quantising = await _pinned_quantiser(say) if model.dtype in quantiser.DTYPES else None
        for_chat = any(routed(request)[0] != "/completions" for request in requests)
        file = weights.obtain(model, say, quantising, for_chat=for_chat)
        smallest = process.SMALLEST_CONTEXT if model.batch <= MANY_SLOTS else SMALLEST_OF_MANY
        arguments = (
            *("--model", str(file.path), "--alias", model.name),
            *("--ctx-size", str(model.batch * process.context_size(requests, file.source, smallest))),
            # No spare slot and no second cache in RAM, so that a hit can only come from the request before.
            *("--parallel", str(model.batch), "--cache-ram", "0"),
            # At this verbosity the log names the file's dtype.
            *("--metrics", "--verbosity", "4"),
        )
        tokenizer = file.source / "tokenizer.json" if file.source else None
        return Launch((*program, *arguments), {}, "LLAMA_API_KEY", asked | file.asked, tokenizer, "--threads")

    async def connect(self, client: Client, model: Model, launch: Launch | None, log: str) -> "LlamaCppServer":
        card = await client.select(model.name)
        props = await client.json("/props", required=True)
        dtype = re.search(r"print_info: file type\s*= (.+)", log)
        system = re.search(r"system_info: (.+)", log)
        reported = {
            "version": props.get("build_info"),
            "model": public_name(card["id"]),
            "parameters": card.get("meta", {}).get("n_params"),
            "weights_bytes": card.get("meta", {}).get("size"),
            "context": props.get("default_generation_settings", {}).get("n_ctx"),
            "slots": props.get("total_slots"),
            "chat_template_sha256": template_digest(props.get("chat_template")),
            "dtype": dtype[1].strip() if dtype else None,
            "system_info": system[1].strip(" |") if system else None,
        }
        server = LlamaCppServer(client, reported, model.prefix_caching)
        observed = await server.observe()
        if observed.counters is None and observed.boot_marker is None:
            raise ModelError(f"{client.root} gives no way to notice a restart. Start llama-server with --metrics.")
        if model.lockstep and (observed.running is None or model.lockstep > (reported["slots"] or 1)):
            flags = f"--metrics --parallel {model.lockstep}"
            raise ModelError(f"{model.name}: `lockstep` needs a slot for each prompt. Start llama-server with {flags}.")
        if launch and launch.tokenizer:
            await _check_tokenisation(server, model, launch.tokenizer)
        return server


async def _pinned_quantiser(say: Say) -> quantiser.Quantiser:
    """A study's own `executable` never quantises, so that two builds can be compared on the same weights."""
    from studyseal.adapters.engine import conda

    prefix = await conda.install(PACKAGE, SPECS, say, advice="Check the network and the free space.")
    package = next(line for line in conda.installed(prefix) if re.search(rf"/{re.escape(PACKAGE)}-\d", line))
    return quantiser.Quantiser(prefix / "bin" / "llama-quantize", package)


@dataclass
class LlamaCppServer(EngineServer):
    """`_salts` has the latest salt of each slot, so that a warm request goes to the slot of its cold one."""

    caches: bool = True
    _salts: dict[int, str] = field(default_factory=dict)
    _busy: set[int] = field(default_factory=set)

    async def chat(self, request: Json, state: State, salt: str, intent: str) -> Exchange:
        with self._in_slot(salt, intent) as slot:
            return await self.client.exchange(f"/v1{routed(request)[0]}", self._body(request, state) | slot, intent)

    async def relay(self, call: AgentCall, state: State, salt: str, intent: str) -> Exchange:
        with self._in_slot(salt, intent) as slot:
            return await forward(call, self._upstream(call, "llamacpp", self._own(call.request, state) | slot), intent)

    @contextmanager
    def _in_slot(self, salt: str, intent: str) -> Iterator[Json]:
        """Takes a slot for one request, and gives the field that names it."""
        if (slot := self._slot(salt, intent)) is None:
            yield {}
            return
        self._salts[slot] = salt
        self._busy.add(slot)
        try:
            yield {"id_slot": slot}
        finally:
            self._busy.remove(slot)

    async def in_lockstep(self, requests: Sequence[Json], state: State, salts: Sequence[str], intent: str) -> SentBatch:
        """One request lists all the prompts, which the server queues at once. Each finds its cache by its text."""
        # A templated prompt would spell a withheld value out.
        if unfit := [*(field for field in CHAT_ONLY if field in requests[0]), *names_in_request(requests[0])]:
            raise ModelError(
                f"`lockstep` on llama.cpp sends templated prompts, and cannot take {unfit[0]}. "
                "Remove one of the two, or list a withheld value under `public`."
            )
        prompts = [await self._prompt(request) for request in requests]
        if not all(prompts):
            raise EngineError(f"{self.client.root} did not apply its chat template to a prompt. Check its log.")
        body = {key: value for key, value in self._body(requests[0], state).items() if key != "messages"}
        body |= {"prompt": prompts, "n_probs": requests[0].get("top_logprobs", 0)}
        sending = asyncio.create_task(self.client.exchange(LIST_PATH, body, intent))
        try:
            watched = await watch_start(self.observe, [sending])
            return SentBatch((await sending,), Queue(watched=watched))
        finally:
            sending.cancel()

    def _body(self, request: Json, state: State) -> Json:
        return routed(request)[1] | self._own(request, state)

    def _own(self, request: Json, state: State) -> Json:
        return {
            "repeat_penalty": request.get("repetition_penalty", 1.0),
            "cache_prompt": self.caches and state == "warm",
        }

    async def _prompt(self, request: Json) -> str | None:
        return routed(request)[1].get("prompt") or (await self.client.json("/apply-template", request)).get("prompt")

    def _slot(self, salt: str, intent: str) -> int | None:
        """The slot for a request. Each has its own cache, and the server would pick by the most similar prompt."""
        slots = self.reported["slots"] or 1
        free = [slot for slot in range(slots) if slot not in self._busy]
        if slots == 1 or not free:
            return None
        return next((slot for slot in free if self._salts.get(slot) == salt), free[-1 if intent == "load" else 0])

    async def check(self) -> None:
        await self.client.models()
        await self.client.json("/props", required=True)

    async def observe(self) -> Observation:
        counters = await self.client.metrics(METRICS)
        # Recent builds draw this marker at random when they start.
        marker = re.fullmatch(r"<__media_(\w{16,})__>", str((await self.client.json("/props")).get("media_marker")))
        digest = hashlib.sha256(marker[1].encode()).hexdigest()[:16] if marker else None
        return observation(counters, digest, METRICS_DIGITS)

    async def count_tokens(self, request: Json) -> int | None:
        prompt = await self._prompt(request)
        tokens = await self.tokenize(prompt, add_special=True) if prompt else None
        return len(tokens) if tokens else None

    async def tokenize(self, text: str, *, add_special: bool) -> list[int] | None:
        page = await self.client.json("/tokenize", {"content": text, "add_special": add_special})
        return page.get("tokens")


async def _check_tokenisation(server: LlamaCppServer, model: Model, tokenizer: Path) -> None:
    from tokenizers import Tokenizer

    expected = Tokenizer.from_file(str(tokenizer)).encode(TOKENISATION_PROBE, add_special_tokens=False).ids
    if await server.tokenize(TOKENISATION_PROBE, add_special=False) != expected:
        raise ModelError(
            f"{model.name}: after conversion, llama.cpp splits text into other tokens than the model's tokenizer.json. "
            "Use a GGUF of the model, or the vllm adapter."
        )
