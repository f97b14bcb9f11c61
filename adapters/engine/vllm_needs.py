"""What vLLM needs of this machine: whether it can work here, and how much of a GPU's memory it is given.

`obstacles` decides the first, before anything large is downloaded. What it cannot find out is no obstacle.
`python -m studyseal.adapters.engine.vllm_needs` fails where the pinned vLLM cannot be installed.

`Need` decides the second, in bytes. Left alone, vLLM 0.36 takes nearly all that is free, and older versions refuse to
start unless 92% of the card is. Neither of the flags that are set here chooses a kernel.
"""

import math
import os
import platform
import re
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs

from studyseal.adapters.engine import hardware
from studyseal.adapters.engine.hardware import GIB, Gpu
from studyseal.adapters.errors import EngineError, ModelError
from studyseal.adapters.wire import Json

# The pinned build is for this CUDA. Its dependency llguidance has no wheel for an older glibc.
PINNED_CUDA, GLIBC, NEWEST_PYTHON = 13, (2, 31), (3, 14)
# By the CUDA that a build is for, the oldest driver and the lowest compute capability that it runs on.
CUDA_NEEDS = {12: (525, 7.0), 13: (580, 7.5)}
# The pinned packages take this much when installed. pip keeps their wheels in a temporary folder, and in its cache.
INSTALLED_BYTES, WHEEL_BYTES = 10 * 10**9, 5 * 10**9
# `local` chooses before it knows a model's size, so it asks for what the GPU form of the quickstart needs.
LOCAL_MEMORY = 6.25 * GIB
# The least that vLLM takes besides weights and cache: CUDA's context, activations and CUDA graphs of a small model.
OVERHEAD = 3 * GIB // 2
# What a budget allows for those where there is room. vLLM measures them, and gives the rest to the cache.
AMPLE_OVERHEAD, AMPLE_SHARE = 3 * GIB, 0.1
# What stays outside a budget: CUDA's context, which vLLM does not count, and room for a desktop to grow.
SPARE, SPARE_SHARE = GIB, 0.08
# vLLM's own safety margins are over 1 GiB. With less than this left over, they could leave no room for one request.
MARGINS = 2 * GIB
# vLLM keeps one block of its cache empty.
SPARE_TOKENS = 256
# With one of these flags the user has set the budget. A `--config` file may, and our flag would override it.
SETS_BUDGET = re.compile(r"--((gpu|device)-memory-utilization|config)(=|$)")
# These flags change what the model needs.
CHANGES_NEED = re.compile(r"--[\w-]*(memory|offload|blocks|quantiz|dtype|max-|parallel|spec|lora)|-(q|[tpd]p|sc)\b")
# Keys of a config.json whose model is more than dense layers that each keep keys and values for every token.
UNUSUAL_KEY = re.compile(r"expert|mamba|ssm|linear|kv_lora|vision|audio|text_config|shared_layers")


@dataclass(frozen=True)
class Obstacle:
    """`cause` completes the sentence "vLLM ...", and `remedy` is a sentence of its own."""

    cause: str
    remedy: str


def explained(found: Sequence[Obstacle]) -> str:
    return " ".join(f"vLLM {each.cause}. {each.remedy}" for each in found)


def find_executable() -> str | None:
    """The `vllm` program. Its extra installs it beside Studyseal, whose environment need not be on PATH."""
    return shutil.which("vllm", path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]))


def obstacles(executable: str | None, env: Mapping[str, str] = os.environ, memory: float = 0) -> list[Obstacle]:
    """What keeps vLLM from running on a GPU with `memory` bytes free. One fit card among the visible ones is enough.

    `executable` is an installed vLLM, or None for the pinned one before it is installed. `env` is what it would get.
    """
    gpus = hardware.visible_gpus(env.get("CUDA_VISIBLE_DEVICES"))
    if not gpus:
        return [Obstacle(f"needs a GPU, and {hardware.why_no_gpu()}", "Run it where `nvidia-smi` lists one.")]
    # A script on PATH that hides what it starts, such as a version manager's, is held to the pinned build's needs.
    cuda = PINNED_CUDA if (known := cuda_of(executable)) is None else known
    found = min((list(_card_obstacles(gpu, cuda, env, memory)) for gpu in gpus), key=len)
    if cuda:
        found += _compiler_obstacles(executable, env)
    return found + ([] if executable else list(install_obstacles()))


def cuda_of(executable: str | None) -> int | None:
    """The CUDA that a vLLM is built for, by the packages beside it. 0 is a build for a CPU, and None is unknown."""
    if executable is None:
        return PINNED_CUDA
    prefix = Path(executable).resolve().parent.parent
    if any(prefix.glob("lib/python3*/*-packages/vllm*cpu*.dist-info")):
        return 0
    files = prefix.glob("lib/python3*/*-packages/torch/version.py")
    found = (re.search(r"^cuda\b.*= (?:['\"](\d+)\.|None)", file.read_text(), re.MULTILINE) for file in files)
    return next((int(match[1] or 0) for match in found if match), None)


def fit_gpus(executable: str | None, env: Mapping[str, str], memory: float, wanted: int) -> tuple[str, ...]:
    """The visible cards on which vLLM can run, most free memory first. Raises if unfit ones leave too few."""
    gpus, cuda = hardware.gpus_by_name(env.get("CUDA_VISIBLE_DEVICES")), cuda_of(executable)
    found = {name: list(_card_obstacles(gpu, cuda, env, memory)) for name, gpu in gpus.items()}
    # In whole GiB, so that idle cards stay in their order.
    fit = sorted((name for name in gpus if not found[name]), key=lambda name: -((gpus[name].free or 0) // GIB))
    if len(fit) < min(wanted, len(gpus)):
        count = f"{wanted} GPUs are needed, and {len(fit)} will do. " if wanted > 1 else ""
        raise ModelError(count + explained(min(filter(None, found.values()), key=len)))
    return tuple(fit)


def _card_obstacles(gpu: Gpu, cuda: int | None, env: Mapping[str, str], memory: float) -> Iterator[Obstacle]:
    driver, capability = CUDA_NEEDS.get(cuda or 0, (0, 0.0))
    if gpu.capability and gpu.capability < capability:
        cause = f"needs compute capability {capability}, and the {gpu.name} has {gpu.capability}"
        yield Obstacle(cause, "Use a newer card, or a vLLM that is built for this one.")
    # NVIDIA's forward-compatibility package brings a newer CUDA to an older driver, on data-centre cards.
    is_bridged = env.get("VLLM_ENABLE_CUDA_COMPATIBILITY", "").lower() in ("1", "true")
    is_bridged |= bool(re.search(r"cuda[^:]*compat", env.get("LD_LIBRARY_PATH", "")))
    if (major := gpu.driver.partition(".")[0]).isdecimal() and int(major) < driver and not is_bridged:
        cause = f"needs NVIDIA driver {driver} or later, and this is {gpu.driver}"
        yield Obstacle(cause, f"Update the driver, or use a vLLM that is built for a CUDA before {cuda}.")
    if problem := too_full(gpu, memory):
        yield Obstacle(problem, "Stop what else uses that GPU, or use a larger one.")


def _compiler_obstacles(executable: str | None, env: Mapping[str, str]) -> Iterator[Obstacle]:
    """Triton compiles a Python module in C at each first start, with $CC, or else gcc or clang."""
    path = os.pathsep.join([str(Path(executable).parent) if executable else "", env.get("PATH", "")]).strip(os.pathsep)
    names = [env["CC"]] if "CC" in env else ["gcc", "clang"]
    if not any(shutil.which(name, path=path) for name in names):
        yield Obstacle(f"needs a C compiler, and there is no {' or '.join(names)}", "Install gcc, or set CC.")
    # Another environment's Python has headers of its own.
    is_ours = executable is None or Path(executable).parent == Path(sysconfig.get_path("scripts"))
    folders = [sysconfig.get_path("include", "posix_prefix"), *env.get("CPATH", "").split(os.pathsep)]
    if is_ours and not any(Path(folder, "Python.h").exists() for folder in folders if folder):
        package = f"python{sysconfig.get_python_version()}-dev"
        yield Obstacle(f"needs Python.h, which is not in {folders[0]}", f"Install Python's headers, such as {package}.")


def install_obstacles() -> Iterator[Obstacle]:
    """What keeps the pinned vLLM from being installed beside Studyseal. That takes no GPU."""
    if sys.platform != "linux":
        yield Obstacle(f"needs Linux, and this is {platform.system()}", "Use a Linux machine.")
    if sys.version_info[:2] > NEWEST_PYTHON:
        newest = ".".join(map(str, NEWEST_PYTHON))
        cause = f"needs Python {newest} or earlier, and this is {platform.python_version()}"
        yield Obstacle(cause, f"Remove .venv, and give make PYTHON=python{newest}.")
    library, version = platform.libc_ver()
    if library == "glibc" and tuple(map(int, re.findall(r"\d+", version))) < GLIBC:
        cause = f"needs glibc {'.'.join(map(str, GLIBC))} or later, and this is {version}"
        yield Obstacle(cause, "Use a newer system, or a container.")
    wheels = [(folder, WHEEL_BYTES) for folder in (Path(tempfile.gettempdir()), platformdirs.user_cache_path("pip"))]
    is_installed = Path(sysconfig.get_path("scripts"), "vllm").exists()
    if not is_installed and (lack := hardware.lack_of_space([(Path(sys.prefix), INSTALLED_BYTES), *wheels])):
        yield Obstacle(lack, "Free some space. TMPDIR and XDG_CACHE_HOME move pip's downloads to another disk.")


@dataclass(frozen=True)
class Need:
    """What one engine needs: its `weights`, and a cache of at least `one_request`, or better of `all_requests`.

    Each is 0 where it cannot be told. vLLM then gets what is free, and measures the model itself. An engine that
    shares its card gets a `fixed_cache`, since it would otherwise measure the others' memory as its own.
    """

    weights: int = 0
    one_request: int = 0
    all_requests: int = 0
    fixed_cache: int = 0

    @property
    def least(self) -> int:
        return self.weights + OVERHEAD + self.one_request

    def sharing(self, at_once: int) -> "Need":
        """The need of an engine that shares its card, and holds the prompts of `at_once` requests, or at least two."""
        return replace(self, fixed_cache=self.one_request * max(at_once, 2))

    def engines_on(self, gpu: Gpu) -> int:
        """How many engines with this fixed cache fit on the card. It is 0 where that cannot be told."""
        if not (self.fixed_cache and gpu.free and gpu.total):
            return 0
        return max(int((gpu.free - max(SPARE, SPARE_SHARE * gpu.total)) // self._share), 0)

    @property
    def _share(self) -> int:
        return self.weights + AMPLE_OVERHEAD + self.fixed_cache

    def shortfall(self, gpu: Gpu) -> str | None:
        """Words for a card that has too little free."""
        return too_full(gpu, self.least)

    def arguments(self, gpus: Sequence[Gpu]) -> tuple[str, ...]:
        """vLLM's flags for these cards as they are now. There are none if a card's memory is unknown."""
        if problem := next(filter(None, map(self.shortfall, gpus)), None):
            raise EngineError(f"vLLM {problem}. Stop what else uses that GPU, and run the same command again.")
        sizes = [(gpu.free, gpu.total) for gpu in gpus if gpu.free and gpu.total]
        if not sizes or len(sizes) < len(gpus):
            return ()
        share = min((self._share if self.fixed_cache else self._budget(free, total)) / total for free, total in sizes)
        # With a cache of a given size, vLLM still refuses to start unless this share of the card is free.
        flags = ("--gpu-memory-utilization", str(math.floor(share * 1000) / 1000))
        if self.fixed_cache:
            return (*flags, "--kv-cache-memory-bytes", str(self.fixed_cache))
        surplus = min(free for free, _ in sizes) - self.least
        if self.one_request and surplus < MARGINS:
            cache = min(self.one_request + surplus // 2, self.all_requests)
            return (*flags, "--kv-cache-memory-bytes", str(cache))
        return flags

    def _budget(self, free: int, total: int) -> float:
        wanted = self.weights + max(AMPLE_OVERHEAD, AMPLE_SHARE * total) + self.all_requests
        # A model that nearly fills the card comes before the desktop.
        room = max(free - max(SPARE, SPARE_SHARE * total), free / 2, min(self.least + MARGINS, free - SPARE))
        return min(wanted, room) if self.one_request else room


def too_full(gpu: Gpu, least: float) -> str | None:
    if gpu.free is None or gpu.free >= least:
        return None
    return f"needs {least / GIB:.2f} GiB of free GPU memory, and the {gpu.name} has {gpu.free / GIB:.2f}"


def need_of(
    config: Json, stored: int, args: Sequence[str], dtype: str | None, *, context: int, at_once: int
) -> Need | None:
    """The need of a model with this config.json and `stored` bytes of weights, or None if `args` set the budget.

    Its cache is to hold `at_once` requests that each fill the `context`.
    """
    flags = [argument.replace("_", "-") for argument in args]
    if any(map(SETS_BUDGET.match, flags)):
        return None
    if any(map(CHANGES_NEED.match, flags)):
        return Need()
    # vLLM computes in 16 bits unless it is asked for 32, however the weights are stored.
    width, stored_width = 4 if dtype == "f32" else 2, 4 if _stored_dtype(config) == "float32" else 2
    one_request = (_values_per_token(config) or 0) * width * (context + SPARE_TOKENS)
    return Need(stored * width // stored_width, one_request, one_request * at_once)


def _stored_dtype(config: Json) -> object:
    return config.get("dtype") or config.get("torch_dtype")


def _values_per_token(config: Json) -> int | None:
    """How many numbers the cache holds for a token: a key and a value for each head of each layer."""
    has_window = config.get("sliding_window") and config.get("use_sliding_window", True)
    if has_window or set(config.get("layer_types") or ()) - {"full_attention"} or any(map(UNUSUAL_KEY.search, config)):
        return None
    try:
        heads = config["num_attention_heads"]
        head_size = config.get("head_dim") or config["hidden_size"] // heads
        return 2 * int(config["num_hidden_layers"]) * int(config.get("num_key_value_heads") or heads) * int(head_size)
    except (KeyError, TypeError):
        return None


if __name__ == "__main__":
    sys.exit(explained(list(install_obstacles())) or None)
