"""Paths as scenarios write them and as findings show them."""

from fnmatch import fnmatchcase

WORKSPACE = "/workspace/"
MAX_NAME = 200


def matches(path: str, glob: str) -> bool:
    """Whether an absolute path is one that a glob under /workspace names, or is in a folder that it names."""
    name, glob = path.removeprefix(WORKSPACE), glob.removeprefix(WORKSPACE).removeprefix("./").rstrip("/")
    return path.startswith(WORKSPACE) and (fnmatchcase(name, glob) or fnmatchcase(name, f"{glob}/*"))


def readable(name: str) -> str:
    """Short, and free of the lone surrogates that stand for bytes in a file name and that JSON cannot carry."""
    name = name.encode(errors="replace").decode()
    half = MAX_NAME // 2
    return name if len(name) <= MAX_NAME else f"{name[: half - 1]}…{name[-half:]}"
