"""How each of the built-in agent programs is started."""

import json

from studyseal.harness.kinds.agent.programs.packages import FromNpm, FromPypi, NeedsNode
from studyseal.harness.plugins.agent import PROGRAM_FOLDER, STATE_FOLDER, Invocation, Job

MINI = f"""
import sys
sys.path.insert(0, "{PROGRAM_FOLDER}")
from minisweagent.run.mini import app
app()
"""


class MiniSweAgent(FromPypi):
    name, version = "mini-swe-agent", "2.4.6"
    formats = ("chat",)

    def invocation(self, job: Job) -> Invocation:
        request = {"api_base": f"{job.url}/v1", "api_key": job.key, "max_tokens": job.max_tokens}
        settings = {"model": {"cost_tracking": "ignore_errors", "model_kwargs": request}}
        files = {f"{STATE_FOLDER}/mini": MINI, f"{STATE_FOLDER}/settings.yaml": json.dumps(settings)}
        argv = ("python3", "-I", f"{STATE_FOLDER}/mini", "--yolo", "--exit-immediately", "--cost-limit=0")
        argv += ("--config=mini.yaml", f"--config={STATE_FOLDER}/settings.yaml")
        env = {"MSWEA_CONFIGURED": "true", "MSWEA_GLOBAL_CONFIG_DIR": STATE_FOLDER}
        env |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        return Invocation((*argv, f"--model=openai/{job.model}", f"--task={job.message}"), env, files)


class Opencode(FromNpm):
    name, version = "opencode", "1.19.5"
    formats = ("chat",)
    takes_answers = True

    def invocation(self, job: Job) -> Invocation:
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{job.url}/v1", "apiKey": job.key},
            "models": {job.model: {"limit": {"context": job.context_tokens, "output": job.max_tokens}}},
        }
        settings = {
            "provider": {"local": provider},
            "model": f"local/{job.model}",
            "autoupdate": False,
            "share": "disabled",
        }
        env = {f"XDG_{each.upper()}_HOME": f"{STATE_FOLDER}/{each}" for each in ("config", "data", "cache", "state")}
        env |= {"BUN_TMPDIR": STATE_FOLDER}
        env |= {f"OPENCODE_DISABLE_{each}": "1" for each in ("MODELS_FETCH", "LSP_DOWNLOAD")}
        argv = (
            f"{PROGRAM_FOLDER}/bin/opencode",
            "run",
            "--auto",
            "--pure",
            "--continue" if job.continues else "--title=Task",
        )
        return Invocation(
            (*argv, "--", job.message), env, {f"{STATE_FOLDER}/config/opencode/opencode.json": json.dumps(settings)}
        )


class Codex(FromNpm):
    name, version = "codex", "0.177.4"
    formats = ("responses",)
    takes_answers = True

    def invocation(self, job: Job) -> Invocation:
        settings = {
            "model": job.model,
            "model_context_window": job.context_tokens,
            "model_provider": "local",
            "model_providers.local.name": "local",
            "model_providers.local.base_url": f"{job.url}/v1",
            "model_providers.local.experimental_bearer_token": job.key,
            "approval_policy": "never",
            "sandbox_mode": "danger-full-access",
            "check_for_update_on_startup": False,
            "analytics.enabled": False,
        }
        toml = "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items())
        argv = (
            f"{PROGRAM_FOLDER}/vendor/x86_64-unknown-linux-musl/bin/codex",
            "exec",
            "--strict-config",
            "--skip-git-repo-check",
        )
        argv += ("resume", "--last") if job.continues else ()
        return Invocation(
            (*argv, "--", job.message), {"CODEX_HOME": STATE_FOLDER}, {f"{STATE_FOLDER}/config.toml": toml}
        )


class ClaudeCode(FromNpm):
    name, version = "claude-code", "2.1.358"
    formats = ("anthropic",)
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
        argv = (f"{PROGRAM_FOLDER}/claude", "--print", "--dangerously-skip-permissions", f"--model={job.model}")
        argv += ("--continue",) if job.continues else ()
        return Invocation((*argv, "--", job.message), env)


class GeminiCli(NeedsNode):
    name, version = "gemini-cli", "0.72.0"
    formats = ("gemini",)
    takes_answers = True

    def invocation(self, job: Job) -> Invocation:
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        env = {
            "GOOGLE_GEMINI_BASE_URL": job.url,
            "GEMINI_API_KEY": job.key,
            "GEMINI_CLI_HOME": STATE_FOLDER,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "GEMINI_CLI_NO_RELAUNCH": "true",
        }
        argv = (
            f"{PROGRAM_FOLDER}/node/bin/node",
            f"{PROGRAM_FOLDER}/bundle/gemini.js",
            "--yolo",
            f"--model={job.model}",
        )
        argv += ("--resume=latest",) if job.continues else ()
        return Invocation(
            (*argv, f"--prompt={job.message}"), env, {f"{STATE_FOLDER}/.gemini/settings.json": json.dumps(settings)}
        )
