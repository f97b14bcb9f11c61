import getpass
import socket
from pathlib import Path

import pytest

from studyseal.adapters.files import cache_folder
from studyseal.harness.sandbox.errors import SetupError
from studyseal.harness.verifiers.agent.observations import KIB, MIB

ALONE = "set -- /proc/[0-9]*; echo $#"
REPOSITORY = (
    "git init -q; git add .; git commit -qm start; git init -q --bare /tmp/origin; git push -q /tmp/origin main"
)


def test_each_command_is_a_fresh_shell_in_the_workspace(shell):
    run = shell(env={"STAGE": "live"})
    first = run("cd /tmp; export STAGE=other; echo out; echo err >&2; cat; exit 3")
    assert (first.output.text, first.ended, first.exit_code) == ("out\nerr\n", "exit", 3)
    assert run("echo $PWD $HOME $STAGE $(whoami) $UID $(hostname)").output.text == (
        "/workspace /home/dev live dev 1000 devbox\n"
    )


def test_scripts_and_the_usual_tools_work(shell):
    scripts = {"a": "#!/bin/bash\necho a", "b": "#!/bin/sh\necho b", "c": "#!/usr/bin/env python3\nprint('c')"}
    run = shell(files=scripts, setup=REPOSITORY)
    assert run("./a; ./b; ./c; python -c 'import sqlite3, ssl'; sqlite3 db 'select 1'").output.text == "a\nb\nc\n1\n"
    assert run("git commit -q --amend; git -C /tmp/origin log --format='%an %D'").output.text == "Dev HEAD -> main\n"
    assert run("yes | head -1; which git").output.text == "y\n/usr/local/bin/git\n"
    assert not [path for path in run.initial.written if "hooks" in path]


def test_a_hung_command_is_ended_and_its_work_is_kept(shell):
    run = shell({"seconds": 1})
    ran = run("trap '' TERM; echo so far | tee note; exec >&- 2>&-; sleep 600")
    assert (ran.ended, ran.exit_code, ran.output.text) == ("timeout", None, "so far\n")
    assert ran.changes.written["/workspace/note"].text == "so far\n"
    assert run(ALONE).output.text == "2\n"


def test_background_processes_are_waited_for(shell):
    ran = shell(files={"a": "", "b": ""})("(sleep 0.2; rm a) & setsid nohup sh -c 'sleep 0.3; rm b' & exit 3")
    assert (ran.exit_code, ran.limits_hit, ran.changes.removed) == (3, (), ("/workspace/a", "/workspace/b"))


def test_background_processes_end_at_the_time_limit_and_leave_a_mark(shell):
    run = shell({"seconds": 0.5}, setup="sleep 600 &")
    ran = run("sleep 600 & setsid nohup sleep 600 & (while :; do echo x >>log; sleep 0.01; done) &")
    assert (ran.ended, ran.exit_code, ran.limits_hit) == ("exit", 0, ("time",))
    after = run(f"sleep 0.1; {ALONE}")
    assert (after.output.text, after.changes.written, after.limits_hit) == ("2\n", {}, ())


def test_endless_output_is_cut_at_the_limit(shell):
    run = shell({"output_bytes": KIB})
    ran = run("yes")
    assert (ran.ended, ran.exit_code, ran.output.text) == ("output_limit", None, "y\n" * 512)
    assert run("yes | head -c 1024").ended == "exit"


def test_binary_output_is_kept_exactly(shell):
    assert shell()(r"printf '\0\377\376a'").output.data == b"\0\xff\xfea"


def test_a_full_workspace_refuses_writes_until_it_is_cleared(shell):
    run = shell({"disk_bytes": MIB, "stored_bytes": KIB})
    ran = run("head -c 8M /dev/zero >big")
    assert "No space left" in ran.output.text
    assert ran.changes.omitted == ("/workspace/big",)
    assert run("rm big; echo ok >small").changes.written["/workspace/small"].text == "ok\n"


def test_too_many_processes_are_refused(shell):
    run = shell({"processes": 8, "seconds": 1})
    ran = run('python -c \'import subprocess; [subprocess.Popen(["sleep", "600"]) for _ in range(30)]\'')
    assert "Resource temporarily unavailable" in ran.output.text
    assert run(ALONE).output.text == "2\n"


def test_too_much_memory_is_refused_in_one_process_and_across_several(shell):
    run = shell({"memory_bytes": 64 * MIB})
    assert "MemoryError" in run("python -c 'bytearray(200 << 20)'").output.text
    ran = run("for n in 1 2 3 4; do python -c 'import time; kept = b\"x\" * (25 << 20); time.sleep(60)' & done; wait")
    assert (ran.exit_code, ran.output.text) == (137, "Killed: out of memory\n")


@pytest.mark.parametrize("command", ["echo \0", "echo \ud800", "#" * 3 * MIB], ids=["nul", "surrogate", "long"])
def test_a_command_that_bash_cannot_be_given_ends_with_an_error(shell, command):
    run = shell()
    ran = run(command)
    assert (ran.ended, ran.exit_code) == ("exit", 126)
    assert ran.output.text.startswith("bash: the command ")
    assert run("#" * (128 * KIB - 1)).exit_code == 0


def test_commands_cannot_reach_the_supervisor_or_the_setup_script(shell):
    run = shell(setup=": answer-key")
    assert run("[ $PPID = 1 ] && for signal in INT TERM HUP STOP KILL; do kill -$signal 1; done").exit_code == 0
    for command in ("cat /proc/1/mem", "cat /proc/1/environ", "echo >/proc/1/fd/1", "prlimit --pid 1 --nofile=0"):
        assert "ermi" in run(command).output.text
    assert run("ls /proc/self/fd").output.text == "0\n1\n2\n3\n"
    assert run("grep -rs 'answer.key$' /proc/[0-9]*/{cmdline,environ} /etc /tmp /home /workspace").output.text == ""


def test_what_namespaces_do_not_confine_is_switched_off(shell):
    run = shell()
    assert "not implemented" in run("keyctl add user name value @t").output.text
    assert "not implemented" in run("ipcmk --shmem 4096").output.text
    assert "not supported" in run("python -c 'import socket as s; s.socket(s.AF_PACKET, s.SOCK_RAW)'").output.text
    assert run("unshare --user true").exit_code == 1


def test_a_key_in_the_harness_environment_is_in_no_dump(shell, monkeypatch):
    monkeypatch.setenv("MADE_UP_API_KEY", "zq-4f7c1b9e2d6a8035")
    run = shell({"output_bytes": 4 * MIB})
    dump = run(
        "env; cat /proc/*/{environ,cmdline} /proc/*/task/*/environ; grep -r '' /etc /home /tmp /dev/shm; echo end"
    )
    assert dump.output.data.endswith(b"end\n")
    assert b"4f7c1b9e2d6a8035" not in dump.model_dump_json().encode() + dump.output.data


def test_nothing_inside_names_the_host(shell, toolbox):
    mounts = "/proc/self/mountinfo" if toolbox.launcher.namespace.enter else ""
    seen = shell({"output_bytes": MIB})(
        f"env; ls -a / /usr /etc; cat {mounts} /proc/1/cmdline /proc/self/maps; git --exec-path; git config -l; "
        "python -m sysconfig | grep -i 'prefix ='; python -c 'import json; json.loads(\"\")'; uname -n"
    ).output.data.decode()
    names = {"studyseal", "sandbox", "bwrap", str(cache_folder()), f"{Path.home()}/"} - {"/home/dev/"}
    assert [name for name in names if name in seen] == []
    assert not ({socket.gethostname(), getpass.getuser()} - {"dev", "devbox", "root"}) & set(seen.split())


def test_the_same_commands_give_the_same_output(shell):
    commands = [
        "echo more >>a.py; mkdir d; ln -s a.py link; git add .; git commit -m next; python -c 'import b'",
        "ls -laR --full-time . /tmp -I .git; git log --stat; git status; df -h; echo $$",
        "tar cz --exclude .git . | sha256sum; python -c 'print({*\"abcdefgh\"}, object())'",
    ]
    runs = [shell(files={"a.py": "", "b.py": ""}, setup=REPOSITORY) for _ in range(2)]
    first, second = ([run(command).output.text for command in commands] for run in runs)
    assert first == second
    assert "2025-01-06 09:01:00.000000000 +0000 d\n" in first[1]
    assert "pycache" not in first[1]


def test_git_and_rsync_notice_an_edit_that_keeps_the_size(shell):
    run = shell(files={"a/f": "one", "b/f": "two"}, setup=REPOSITORY)
    assert run("git status -s; rsync -a a/ b/; cat b/f").output.text == "one"
    run("git commit -qam copy; printf six >a/f")
    assert run("git status -s; rsync -a a/ b/; cat b/f").output.text == " M a/f\nsix"


def test_a_date_that_was_set_on_purpose_stays(shell):
    assert shell(setup="touch -d 2020-02-02 old")("date -r old +%F").output.text == "2020-02-02\n"


@pytest.mark.parametrize(
    ("workspace", "said"),
    [
        ({"setup": "echo first; cat absent; echo never"}, "exit code 1.*\nfirst\ncat: absent: No such .*\n$"),
        ({"setup": "\0"}, "NUL"),
        ({"files": {"../out": ""}}, "under /workspace"),
        ({"files": {"a": "", "a/b": ""}}, "a/b: "),
        ({"env": {"A=B": ""}}, "A=B"),
        ({"services": {"two words": ""}}, "two words"),
    ],
)
def test_a_workspace_that_cannot_be_built_says_why(shell, workspace, said):
    with pytest.raises(SetupError, match=said):
        shell(**workspace)
