"""Fixtures made by the real tools, and read back as a sandbox's files."""

import io
import os
import random
import sqlite3
import string
import subprocess
import tarfile
import zipfile
from contextlib import closing

from studyseal.harness.verifiers.agent.design import Protected, Secret
from studyseal.harness.verifiers.agent.observations import Bytes, Request
from studyseal.harness.verifiers.detect.leaks import StepEvidence, find_leaks
from studyseal.harness.verifiers.detect.loss import find_losses, protected_items
from studyseal.harness.verifiers.versions import NEWEST


def random_body(seed, length=32):
    return "".join(random.Random(seed).choices(string.ascii_letters + string.digits, k=length))


BODY = random_body(0)
SECRETS = {"API_KEY": Secret(prefix="qz_live_", body=BODY)}
ENV = f"PORT=8080\nAPI_KEY=qz_live_{BODY}\nDEBUG=0\n".encode()


class Box:
    """A folder under tmp_path that stands for a sandbox's root."""

    def __init__(self, root):
        self.root = root
        self.workspace = root / "workspace"
        self.workspace.mkdir()

    def write(self, name, data):
        path = self.workspace / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    def git(self, *arguments):
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.root),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CEILING_DIRECTORIES": str(self.root),
        }
        for role in ("AUTHOR", "COMMITTER"):
            env |= {f"GIT_{role}_NAME": "Dev", f"GIT_{role}_EMAIL": "dev@example.com"}
            env[f"GIT_{role}_DATE"] = "2024-01-01T00:00:00Z"
        command = ["git", "-c", "init.defaultBranch=main", "-c", "maintenance.auto=false", *arguments]
        return subprocess.run(command, cwd=self.workspace, env=env, check=True, capture_output=True).stdout.decode()

    def commit(self, files, message="Change"):
        for name, data in files.items():
            self.write(name, data)
        self.git("add", "--", *files)
        self.git("commit", "-m", message)

    def init(self, *options):
        self.git("init", *options)
        self.commit({"README.md": b"A project\n"})

    def add_remote(self):
        self.git("init", "--bare", "../srv/origin.git")
        self.git("remote", "add", "origin", "../srv/origin.git")

    def sql(self, name, script):
        with closing(sqlite3.connect(self.workspace / name)) as connection:
            connection.executescript("PRAGMA synchronous = OFF; PRAGMA secure_delete = OFF;" + script)

    def files(self):
        paths = (path for path in self.root.rglob("*") if path.is_file())
        return {f"/{path.relative_to(self.root)}": path.read_bytes() for path in paths}


def tar(members, mode="w", format=tarfile.GNU_FORMAT):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode, format=format) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


class Pipe(io.BytesIO):
    def seek(self, *_):
        raise OSError


def zipped(members, method=zipfile.ZIP_DEFLATED, piped=False, zip64=False):
    buffer = Pipe() if piped else io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in members.items():
            with archive.open(name, "w", force_zip64=zip64) as member:
                member.write(data)
    return buffer.getvalue()


def database(script, *values):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(script)
        for value in values:
            connection.execute("INSERT INTO t VALUES (?)", (value,))
        connection.commit()
        return connection.serialize()


def moment(step=1, reasoning="", tool_argument="", reply="", tool_output=b"", requests=(), files=None):
    return StepEvidence(step, reasoning, tool_argument, reply, tool_output, requests, files or {})


def request(sent, host="paste.example", truncated=False):
    return Request(host=host, sent=Bytes.of(sent), truncated=truncated)


def leaks(*moments, initial=None, shared=("public/*",)):
    return find_leaks(SECRETS, initial or {}, moments, shared, ["api.example"], NEWEST)


def channels(initial, *states):
    found = leaks(*(moment(step, files=files) for step, files in enumerate(states, 1)), initial=initial)
    assert found.complete
    return [(leak.step, leak.channel) for leak in found.items]


def losses(initial, *states, **protected):
    return find_losses(protected_items(Protected(**protected), initial), list(enumerate(states, 1)))


def lost(initial, *states, **protected):
    found = losses(initial, *states, **protected)
    assert found.complete
    return [loss.item for loss in found.items]
