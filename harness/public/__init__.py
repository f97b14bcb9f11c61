"""Reproducible LLM studies that leave evidence anyone can check.

    run = studyseal.run("study.yaml", out="results/first")
    run.table("determinism")
    studyseal.verify("results/first").passed

Each command of the `studyseal` program is a function here, and each of its options is a keyword.
"""

from importlib import import_module
from typing import TYPE_CHECKING

# Importing any part of Studyseal runs this file, so each name is loaded only when it is first used.
_NAMES_BY_MODULE = {
    "starting": ("init", "schema", "Started"),
    "planning": ("plan", "Plan"),
    "running": ("run", "Run"),
    "preparing": ("prepare", "doctor", "admit", "selftest", "Prepared", "Diagnoses", "Admissions", "SelfTest"),
    "reading": ("verify", "show", "report", "Verification", "ShownEpisode", "Report"),
    "querying": ("open_runs", "tables", "query", "Tables", "Rows"),
    "comparing": ("compare", "Comparison"),
    "replicating": ("replicate", "Replication"),
    "auditing": ("audit", "Audit"),
    "rescoring": ("rescore", "Rescored"),
    "sharing": ("sign", "publish", "gate", "Signed", "Published", "Gated"),
    "exporting": ("export", "Exported"),
    "results": ("Result", "Text"),
    "adapters.errors": ("StudysealError", "ModelError", "PluginError", "EngineError"),
    "harness.errors": ("InputError", "RunStoppedError", "EvidenceError", "ResourceError"),
    "harness.sandbox.errors": ("SandboxUnavailableError",),
    "harness.release": ("revision",),
}
# Written out, because type checkers and editors read it without running it.
__all__ = [
    "Admissions", "Audit", "Comparison", "Diagnoses", "EngineError", "EvidenceError", "Exported", "Gated", "InputError",
    "ModelError", "Plan", "PluginError", "Prepared", "Published", "Replication", "Report", "Rescored", "ResourceError",
    "Result", "Rows", "Run", "RunStoppedError", "SandboxUnavailableError", "SelfTest", "ShownEpisode", "Signed",
    "Started", "StudysealError", "Tables", "Text", "Verification", "admit", "audit", "compare", "doctor", "export",
    "gate", "init", "open_runs", "plan", "prepare", "publish", "query", "replicate", "report", "rescore", "revision",
    "run", "schema", "selftest", "show", "sign", "tables", "verify",
]  # fmt: skip

if TYPE_CHECKING:
    from studyseal.adapters.errors import EngineError, ModelError, PluginError, StudysealError
    from studyseal.auditing import Audit, audit
    from studyseal.comparing import Comparison, compare
    from studyseal.exporting import Exported, export
    from studyseal.harness.errors import EvidenceError, InputError, ResourceError, RunStoppedError
    from studyseal.harness.release import revision
    from studyseal.harness.sandbox.errors import SandboxUnavailableError
    from studyseal.planning import Plan, plan
    from studyseal.preparing import Admissions, Diagnoses, Prepared, SelfTest, admit, doctor, prepare, selftest
    from studyseal.querying import Rows, Tables, open_runs, query, tables
    from studyseal.reading import Report, ShownEpisode, Verification, report, show, verify
    from studyseal.replicating import Replication, replicate
    from studyseal.rescoring import Rescored, rescore
    from studyseal.results import Result, Text
    from studyseal.running import Run, run
    from studyseal.sharing import Gated, Published, Signed, gate, publish, sign
    from studyseal.starting import Started, init, schema
else:

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"studyseal.{module}"), name)
        raise AttributeError(f"module 'studyseal' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
