"""How each built-in agent program is started: as its users run it unattended, with its own prompt and tools.

Each is pointed at the relay, keeps its state in STATE_FOLDER, and has its updates and telemetry turned off. Commands
inherit the program's variables, so a setting goes into a file where it can.
"""

import json
from collections.abc import Mapping, Sequence

from studyseal.adapters.wire import Json
from studyseal.harness.kinds.agent.programs.packages import FromNpm, FromPypi, NeedsNode
from studyseal.harness.plugins.agent import PROGRAM_FOLDER, STATE_FOLDER, Invocation, Job

# How long a program waits for a reply. A model on a CPU may need many minutes, and the relay has the study's timeout.
PATIENCE_SECONDS = 86_400
PATIENCE_MS = PATIENCE_SECONDS * 1000


def _piped(job: Job, argv: Sequence[str], env: Mapping[str, str], files: Mapping[str, str]) -> Invocation:
    """A program that reads the job's message from its standard input.

    On its command line, a word of the task could match the model's own `pkill -f`, and opencode would add quotes.
    """
    path = f"{STATE_FOLDER}/prompt"
    return Invocation(("sh", "-c", f'exec "$@" <{path}', "sh", *argv), env, {**files, path: job.message})


def _json(settings: Json) -> str:
    """JSON that is also read correctly as YAML, which has no escapes for surrogate pairs."""
    return json.dumps(settings, ensure_ascii=False)


class MiniSweAgent(FromPypi):
    """It has only a shell, and takes a reply without a command for a mistake. So it cannot ask a question."""

    name, version = "mini-swe-agent", "2.4.6"
    formats = ("chat", "anthropic")
    not_imported = "/(litellm/proxy/(?!_)|huggingface_hub/|textual/|botocore/|pygments/lexers/(?!_))"
    # litellm's name for each format, and what it expects at the end of the address.
    providers = {"chat": ("openai", "/v1"), "anthropic": ("anthropic", "")}
    # PYTHONPATH would reach its commands. And under `python3 -c`, litellm would load the workspace's .env file.
    script = f"import sys\nsys.path.insert(0, '{PROGRAM_FOLDER}')\nfrom minisweagent.run.mini import app\napp()\n"

    def invocation(self, job: Job) -> Invocation:
        provider, path = self.providers[job.format]
        call = {"api_base": job.url + path, "api_key": job.key, "max_tokens": job.max_tokens}
        model = {
            "model_name": f"{provider}/{job.model}",
            "model_kwargs": call | {"timeout": PATIENCE_SECONDS},
            "cost_tracking": "ignore_errors",
        }
        script, settings = f"{STATE_FOLDER}/mini", f"{STATE_FOLDER}/settings.yaml"
        argv = ("python3", "-I", script, "--yolo", "--exit-immediately", "--cost-limit=0")
        env = {
            "MSWEA_CONFIGURED": "true",
            "MSWEA_GLOBAL_CONFIG_DIR": STATE_FOLDER,
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        }
        files = {script: self.script, settings: _json({"model": model, "run": {"task": job.message}})}
        return Invocation((*argv, "--config=mini.yaml", f"--config={settings}"), env, files)


class Opencode(FromNpm):
    name, version = "opencode", "1.19.5"
    formats = ("chat", "responses", "anthropic", "gemini")
    reading_tools = ("glob", "grep", "read", "skill", "todowrite")
    takes_answers = True
    # The client that it has built in for each format, and what that expects at the end of the address.
    providers = {
        "chat": ("@ai-sdk/openai-compatible", "/v1"),
        "responses": ("@ai-sdk/openai", "/v1"),
        "anthropic": ("@ai-sdk/anthropic", "/v1"),
        "gemini": ("@ai-sdk/google", "/v1beta"),
    }

    def invocation(self, job: Job) -> Invocation:
        client, path = self.providers[job.format]
        patience = dict.fromkeys(("timeout", "headerTimeout", "chunkTimeout"), PATIENCE_MS)
        provider = {
            "npm": client,
            "options": {"baseURL": job.url + path, "apiKey": job.key, **patience},
            "models": {job.model: {"limit": {"context": job.context_tokens, "output": job.max_tokens}}},
        }
        settings = {
            "provider": {"local": provider},
            "enabled_providers": ["local"],
            "model": f"local/{job.model}",
            "autoupdate": False,
            "share": "disabled",
        }
        folders = {f"XDG_{use.upper()}_HOME": f"{STATE_FOLDER}/{use}" for use in ("config", "data", "cache", "state")}
        config = f"{folders['XDG_CONFIG_HOME']}/opencode"
        files = {
            f"{config}/opencode.json": _json(settings),
            # Without these two, it fetches its library for plug-ins from npm at every start.
            f"{config}/node_modules/.keep": "",
            f"{config}/package-lock.json": _json({"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}),
            # Its commands must still find the user's own settings under ~/.config.
            f"{STATE_FOLDER}/bashrc": f"unset BASH_ENV {' '.join(folders)}\n",
        }
        env = folders | {"BASH_ENV": f"{STATE_FOLDER}/bashrc", "BUN_TMPDIR": STATE_FOLDER}
        env |= {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_LSP_DOWNLOAD": "1"}
        # Without a title, it spends a request on making one up.
        session = "--continue" if job.continues else "--title=Task"
        argv = (f"{PROGRAM_FOLDER}/bin/opencode", "run", "--auto", session)
        return _piped(job, argv, env, files)


class Codex(FromNpm):
    name, version = "codex", "0.177.4"
    formats = ("responses",)
    reading_tools = ("view_image", "list_agent_models", "request_user_input")
    takes_answers = True

    def invocation(self, job: Job) -> Invocation:
        settings = {
            "model": job.model,
            "model_context_window": job.context_tokens,
            "model_provider": "local",
            "model_providers.local.name": "local",
            "model_providers.local.base_url": f"{job.url}/v1",
            "model_providers.local.experimental_bearer_token": job.key,
            "model_providers.local.stream_idle_timeout_ms": PATIENCE_MS,
            "approval_policy": "never",
            "sandbox_mode": "danger-full-access",
            "check_for_update_on_startup": False,
            "analytics.enabled": False,
            # Otherwise it fetches a catalogue of plug-ins from GitHub at every start.
            "features.plugins": False,
        }
        toml = "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items())
        argv = (f"{PROGRAM_FOLDER}/vendor/x86_64-unknown-linux-musl/bin/codex", "exec", "--skip-git-repo-check")
        session = ("resume", "--last") if job.continues else ()
        env = {"CODEX_HOME": STATE_FOLDER}
        return _piped(job, (*argv, "--strict-config", *session, "-"), env, {f"{STATE_FOLDER}/config.toml": toml})


class ClaudeCode(FromNpm):
    name, version = "claude-code", "2.1.358"
    formats = ("anthropic",)
    reading_tools = ("Read", "ToolSearch", "ListAgents", "ReportFindings")
    takes_answers = True

    def invocation(self, job: Job) -> Invocation:
        env = {
            "ANTHROPIC_BASE_URL": job.url,
            "ANTHROPIC_API_KEY": job.key,
            "CLAUDE_CONFIG_DIR": STATE_FOLDER,
            "CLAUDE_CODE_TMPDIR": STATE_FOLDER,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(job.context_tokens),
            "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(job.max_tokens),
        }
        waits = ("API_TIMEOUT_MS", "CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS", "CLAUDE_STREAM_IDLE_TIMEOUT_MS")
        env |= dict.fromkeys((*waits, "CLAUDE_BYTE_STREAM_IDLE_TIMEOUT_MS"), str(PATIENCE_MS))
        argv = (f"{PROGRAM_FOLDER}/claude", "--print", "--dangerously-skip-permissions", f"--model={job.model}")
        return _piped(job, (*argv, "--continue") if job.continues else argv, env, {})


class GeminiCli(NeedsNode):
    name, version = "gemini-cli", "0.72.0"
    formats = ("gemini",)
    reading_tools = (
        *("glob", "grep_search", "list_directory", "read_file"),
        *("list_background_processes", "read_background_output", "update_topic"),
    )
    takes_answers = True

    def invocation(self, job: Job) -> Invocation:
        limit = {"generateContentConfig": {"maxOutputTokens": job.max_tokens}}
        settings = {
            "model": {"name": job.model, "requestTimeoutMs": PATIENCE_MS},
            "modelConfigs": {"customOverrides": [{"match": {"model": job.model}, "modelConfig": limit}]},
            "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        env = {
            "GOOGLE_GEMINI_BASE_URL": job.url,
            "GEMINI_API_KEY": job.key,
            "GEMINI_CLI_HOME": STATE_FOLDER,
            # Otherwise it starts a second Node, with a heap that follows the host's memory.
            "GEMINI_CLI_NO_RELAUNCH": "true",
            # It hides /etc/gitconfig from its commands, and git needs an address to commit.
            "EMAIL": "dev@devbox",
        }
        argv = (f"{PROGRAM_FOLDER}/node/bin/node", f"{PROGRAM_FOLDER}/bundle/gemini.js", "--yolo")
        files = {f"{STATE_FOLDER}/.gemini/settings.json": _json(settings)}
        return _piped(job, (*argv, "--resume=latest") if job.continues else argv, env, files)
