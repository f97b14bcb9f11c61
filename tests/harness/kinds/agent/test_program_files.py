"""Which files an agent program gets, and how they are installed. No program runs here."""

import asyncio
import base64
import hashlib
import io
import platform
import tarfile

import pytest
from pydantic import TypeAdapter, ValidationError

from studyseal.adapters.errors import EngineError, ModelError
from studyseal.harness.errors import InputError
from studyseal.harness.kinds.agent.programs import AgentChoice, chosen_program, installed_program
from studyseal.harness.kinds.agent.programs.packages import FromNpm
from studyseal.harness.plugins.registry import AGENTS
from studyseal.plugin import PROGRAM_FOLDER, STATE_FOLDER, Job

JOB = Job("Say {key}", "some-model", "chat", "http://relay", "made-up", 9000, 100)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STUDYSEAL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def study(tmp_path):
    for name in ("main.py", ".env", "keys.txt", "lib/tools.py", "lib/.env", "lib/prod.env", "lib/.git/config"):
        (path := tmp_path / "study" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    return tmp_path / "study"


def planned(folder, **keys):
    return chosen_program(TypeAdapter(AgentChoice).validate_python(keys), folder)


def installed_files(agent):
    folder = asyncio.run(agent.install(print))
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_an_own_program_gets_its_script_and_files_but_no_keys(study):
    program = planned(study, command=["/usr/bin/env", "python3", str(study / "main.py")], files=["lib"])
    assert program.command == ("/usr/bin/env", "python3", f"{PROGRAM_FOLDER}/main.py")
    assert set(installed_files(installed_program(program))) == {"main.py", "lib/tools.py"}


def test_an_edit_after_planning_changes_the_next_digest_and_not_the_planned_files(study):
    before = planned(study, command=["python3", "main.py"])
    (study / "main.py").write_text("edited")
    assert planned(study, command=["python3", "main.py"]).sha256 != before.sha256
    assert installed_files(installed_program(before)) == {"main.py": "main.py"}


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"command": ["dotenv", "-f", ".env", "main.py"]}, r"\.env, which the sandbox would not have"),
        ({"command": ["python3", "main.py", "keys.txt"]}, "keys.txt, which the sandbox would not have"),
        ({"command": ["python3", "main.py"], "files": ["."]}, "holds the study"),
        ({"command": ["python3", "main.py"], "files": [".."]}, "holds the study"),
        ({"command": ["python3", "main.py"], "files": ["linked"]}, "is a link"),
        ({"command": ["python3", "main.py"], "files": ["absent"]}, "no such file or folder"),
        ({"command": ["python3", "mian.py"]}, "mian.py, and there is no such file"),
        ({"command": ["python3", "lib/mian.py"], "files": ["lib"]}, "mian.py, and there is no such file"),
    ],
)
def test_files_that_are_missing_or_could_hold_keys_are_refused(study, keys, said):
    (study / "linked").mkdir()
    (study / "linked/settings").symlink_to(study / ".env")
    with pytest.raises(InputError, match=said):
        planned(study, **keys)


def test_a_script_in_the_sandbox_needs_no_file_of_the_users(study):
    program = planned(study, command=["python3", "/workspace/agent.py"])
    assert asyncio.run(installed_program(program).install(print)) is None


@pytest.mark.parametrize("digest", ["0" * 64, "x/../.."])
def test_files_that_this_cache_lacks_are_not_taken_from_elsewhere(study, cache, digest):
    program = planned(study, command=["python3", "main.py"]).model_copy(update={"sha256": digest})
    (cache / "agents/own-x").mkdir()
    with pytest.raises(InputError, match="not in this machine's cache"):
        asyncio.run(installed_program(program).install(print))


def test_placeholders_are_filled_once_and_other_braces_are_kept(study):
    program = planned(study, command=["run", "--task={task}", "{url} {max_tokens}", "{other}"])
    started = installed_program(program).invocation(JOB)
    assert started.argv == ("run", "--task=Say {key}", "http://relay/v1 100", "{other}")
    assert (started.env["OPENAI_API_KEY"], "ANTHROPIC_API_KEY" in started.env) == ("made-up", False)


@pytest.mark.parametrize(
    ("choice", "said"), [("codx", "Did you mean `codex`"), ({"command": ["x"], "name": "codex"}, "another agent")]
)
def test_a_name_is_never_mistaken_for_another_agents(choice, said):
    with pytest.raises(ValidationError, match=said):
        TypeAdapter(AgentChoice).validate_python(choice)


@pytest.mark.parametrize("name", sorted(AGENTS.built_in))
def test_a_named_agent_is_planned_at_its_pinned_version_without_being_installed(name, study, cache):
    program = chosen_program(name, study)
    agent = installed_program(program)
    assert program.version in agent.lock.read_text()
    assert not cache.exists()
    with pytest.raises(InputError, match="digest 000000000000"):
        installed_program(program.model_copy(update={"sha256": "0" * 64}))


def test_plug_ins_are_told_the_folders_that_the_sandbox_has():
    from studyseal.harness.sandbox import program

    assert (program.PROGRAM_FOLDER, program.STATE_FOLDER) == (PROGRAM_FOLDER, STATE_FOLDER)


@pytest.fixture
def packaged(tmp_path, monkeypatch):
    """An agent with one small package, which a stand-in for npm hands over. It counts its calls in `calls`."""
    with tarfile.open(tmp_path / "small.tgz", "w:gz") as archive:
        entry = tarfile.TarInfo("package/bin/small")
        entry.size, entry.mode = 5, 0o700
        archive.addfile(entry, io.BytesIO(b"small"))
    digest = base64.b64encode(hashlib.sha512((tmp_path / "small.tgz").read_bytes()).digest()).decode()
    (tmp_path / "small.lock").write_text(f"small@1 sha512-{digest}\n")
    (tmp_path / "npm").write_text(f'#!/bin/sh\necho "$@" >>{tmp_path}/calls\ncp {tmp_path}/small.tgz .\n')
    (tmp_path / "npm").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")

    class Small(FromNpm):
        name, version, lock = "small", "1", tmp_path / "small.lock"

    return Small()


def test_installs_at_once_fetch_a_package_once_and_let_every_user_run_it(packaged, tmp_path):
    async def several():
        return await asyncio.gather(*(packaged.install(print) for _ in range(4)))

    [folder] = set(asyncio.run(several()))
    [call] = (tmp_path / "calls").read_text().splitlines()
    assert call.startswith("pack small@1 --ignore-scripts")
    assert (folder / "bin/small").stat().st_mode & 0o777 == 0o755


def test_a_package_with_another_hash_installs_nothing_and_can_be_tried_again(packaged, tmp_path, cache):
    pinned = (tmp_path / "small.tgz").read_bytes()
    (tmp_path / "small.tgz").write_bytes(pinned + b"\0")
    with pytest.raises(EngineError, match="the pinned one is"):
        installed_files(packaged)
    assert not [path for path in (cache / "agents").iterdir() if path.is_dir()]
    (tmp_path / "small.tgz").write_bytes(pinned)
    assert installed_files(packaged) == {"bin/small": "small"}


def test_an_offline_run_uses_only_what_was_installed_before(packaged, monkeypatch):
    with monkeypatch.context() as offline:
        offline.setenv("STUDYSEAL_OFFLINE", "1")
        with pytest.raises(ModelError, match="studyseal prepare"):
            installed_files(packaged)
    files = installed_files(packaged)
    monkeypatch.setenv("STUDYSEAL_OFFLINE", "1")
    assert installed_files(packaged) == files


def test_a_machine_without_pins_is_told_so(packaged, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(ModelError, match=r"only for Linux on x86-64.*aarch64"):
        installed_files(packaged)
