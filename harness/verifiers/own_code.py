"""A Python file with a researcher's own verifier. It runs only because they named it, and never from a run folder."""

import ast
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType, SimpleNamespace

from studyseal.harness.errors import InputError
from studyseal.harness.evidence.canonical import sha256

# The reason that a usable answer has until the researcher's own verifier has seen it.
AWAITS_OWN = "own_verifier"


@dataclass(frozen=True)
class OwnCode:
    """A researcher's verifier file. Its bytes are read once, so what runs is what was digested."""

    path: Path
    source: bytes

    @classmethod
    def read(cls, path: Path) -> "OwnCode":
        try:
            source = path.read_bytes()
            ast.parse(source)
        except OSError as error:
            raise InputError(
                f"{path} cannot be read: {error.strerror}. Name a verifier as FILE.py:FUNCTION."
            ) from error
        except (SyntaxError, ValueError) as error:
            raise InputError(f"{path} is not valid Python: {error}.") from error
        return cls(path, source)

    @cached_property
    def sha256(self) -> str:
        return sha256(self.source)

    def named(self, function: str) -> str:
        """The name of one of its functions in plans and records: FILE.py:FUNCTION."""
        return f"{self.path.name}:{function}"

    def function(self, verifier: str) -> Callable[[SimpleNamespace], object]:
        """The function that a verifier's name points to. The first call runs the file."""
        name = verifier.rpartition(":")[2]
        found: Callable[[SimpleNamespace], object] | None = getattr(self._module, name, None)
        if not callable(found):
            raise InputError(f"{self.path} has no function `{name}`. Name a verifier as FILE.py:FUNCTION.")
        return found

    @cached_property
    def _module(self) -> ModuleType:
        # dataclasses looks a class's module up by name.
        module = sys.modules[f"verifier_{self.sha256}"] = ModuleType(f"verifier_{self.sha256}")
        module.__file__ = str(self.path)
        try:
            with redirect_stdout(sys.stderr):
                exec(compile(self.source, self.path, "exec"), module.__dict__)
        except Exception as error:
            raise InputError(f"{self.path} failed while it was loaded: {error!r}.") from error
        return module
