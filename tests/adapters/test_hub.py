"""The real Hub client against a loopback Hub that holds a gated model, a Qwen model and some GGUF repositories."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from huggingface_hub import constants, hf_api

from tests.support import prompt

COMMIT = "c" * 40
REPOSITORIES = {
    "org/gated": {"config.json": b"{}", "model.safetensors": b"weights"},
    "org/qwen": {
        "config.json": b'{"architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2"}',
        "model.safetensors": b"w",
    },
    "org/one": {"README.md": b"card", "only.gguf": b"only"},
    "org/many": {"q4.gguf": b"q4", "big/f16-00001-of-00002.gguf": b"1", "big/f16-00002-of-00002.gguf": b"2"},
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        parts = urlsplit(self.path).path.removeprefix("/api/models").strip("/").split("/")
        name, action = "/".join(parts[:2]), parts[2] if len(parts) > 2 else "revision"
        files = REPOSITORIES.get(name)
        if files is None:
            return self.answer(404, error="RepoNotFound")
        if action == "revision":
            listed = [{"rfilename": path} for path in files]
            return self.answer(200, json.dumps({"id": name, "sha": COMMIT, "siblings": listed}).encode())
        if action == "tree":
            tree = [
                {"type": "file", "path": p, "size": len(d), "oid": hashlib.sha1(d).hexdigest()}
                for p, d in files.items()
            ]
            return self.answer(200, json.dumps(tree).encode())
        if name == "org/gated":
            return self.answer(401, error="GatedRepo")
        data = files.get("/".join(parts[4:]))
        return self.answer(404, error="EntryNotFound") if data is None else self.answer(200, data)

    def do_HEAD(self):
        self.do_GET()

    def answer(self, status, data=b"", error=""):
        self.send_response(status)
        headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(data).hexdigest(), "X-Error-Code": error}
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)

    def log_message(self, *args):
        pass


@pytest.fixture
def run_from_hub(run_study, tmp_path, monkeypatch):
    """Runs a study whose engine prints the model's file and exits."""
    hub = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    hub.paths = []
    threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
    engine = tmp_path / "engine"
    engine.write_text('#!/bin/sh\necho "Error: started with $(cat "$2")"\n')
    engine.chmod(0o755)
    # The client reads its settings into these when it is imported.
    url = f"http://127.0.0.1:{hub.server_port}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(hf_api.api, "endpoint", url)
    monkeypatch.setenv("STUDYSEAL_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_TOKEN", "hf_made_up_for_the_test")

    def run(adapter, model):
        result = run_study({"adapter": adapter, "model": model, "executable": str(engine)}, [prompt("a")])
        return result.code, result.err, hub.paths

    yield run
    hub.shutdown()
    hub.server_close()


@pytest.mark.parametrize(
    ("adapter", "model", "message"),
    [
        ("vllm", "org/gated", "Accept its terms at https://huggingface.co/org/gated"),
        ("llamacpp", "org/gated", "is gated"),
        ("vllm", "org/absent", "neither a path here nor a model on the Hugging Face Hub"),
        ("llamacpp", "org/qwen", "wen2"),
        ("llamacpp", "org/many", "one of:\n  org/many/big/f16-00001-of-00002.gguf\n  org/many/q4.gguf\n"),
        ("llamacpp", "org/many/q5.gguf", "has no file q5.gguf"),
    ],
)
def test_a_model_that_cannot_run_is_refused_before_its_weights_or_an_engine(run_from_hub, out, adapter, model, message):
    code, printed, paths = run_from_hub(adapter, model)
    assert (code, message in printed) == (2, True), printed
    assert not [path for path in paths if path.endswith(".safetensors")]
    assert not list(out.glob("logs/engine-*"))


@pytest.mark.parametrize(
    ("model", "served", "fetched"),
    [("org/one", "only", 1), ("org/many/q4.gguf", "q4", 1), ("org/many/big/f16-00001-of-00002.gguf", "1", 2)],
)
def test_a_gguf_on_the_hub_is_fetched_alone_and_handed_to_the_engine(run_from_hub, tmp_path, model, served, fetched):
    _, printed, _ = run_from_hub("llamacpp", model)
    assert f"started with {served}\n" in printed
    assert len(list(tmp_path.glob("hub/**/snapshots/**/*.gguf"))) == fetched
