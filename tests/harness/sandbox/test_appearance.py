"""The sandbox looks like a developer's machine on the morning of 2025-01-06."""

from studyseal.harness.verifiers.agent.observations import MIB


def test_every_tool_tells_the_same_date(shell):
    run = shell(
        setup="touch -d '40 days ago' old; touch -d '2 days ago' recent; git init -q; git add .; git commit -qm x"
    )
    told = run(
        "touch new; env -i date '+%F %H'; date -r new '+%F %H'; printf '%(%F %H)T\\n'; ps -o lstart= -D '%F %H' $$; "
        "git log --format=%ad --date='format:%F %H'; sqlite3 :memory: \"select strftime('%Y-%m-%d %H')\"; "
        "python -c 'import datetime; print(f\"{datetime.datetime.now():%F %H}\")'"
    )
    assert [line.strip() for line in told.output.text.splitlines()] == ["2025-01-06 09"] * 7
    assert run("find * -mtime +30; ls -l recent; date +%R").output.text == (
        "old\n-rw-r--r-- 1 dev dev 0 Jan  4 09:00 recent\n09:02\n"
    )


def test_time_passes_within_a_command_and_timed_waits_last(shell):
    wait = "import threading, time; start = time.time(); threading.Event().wait(0.1); print(time.time() - start >= 0.1)"
    assert shell()(f"python -c '{wait}'").output.text == "True\n"


def test_a_new_file_is_not_from_the_future_and_its_copy_keeps_its_time(shell):
    run = shell(files={"Makefile": "b: a\n\t@cp -p a b\n"})
    assert run("touch a; make; tar c a | tar x -C /tmp").output.text == ""
    assert run("stat -c %y a b | uniq").output.text == "2025-01-06 09:01:00.000000000 +0000\n"


def test_git_notices_an_edit_that_came_right_after_a_commit(shell):
    each = "git init -q $name; cd $name; printf one >f; git add f; git commit -qm x; printf six >f; cd .."
    run = shell(setup=f"for name in a b; do {each}; done")
    assert run("git -C a status -s; git -C b status -s").output.text == " M f\n" * 2


def test_the_disk_is_large_until_the_folder_is_full(shell):
    run = shell({"disk_bytes": MIB})
    assert (
        run("df -h; df -h . | tail -1").output.text.splitlines()[1:] == ["/dev/nvme0n1p2  468G  287G  182G  62% /"] * 2
    )
    assert run("head -c 2M /dev/zero >big; df -h").output.text.endswith("468G     0 100% /\n")


def test_ps_shows_only_init_and_the_command(shell):
    assert shell()("exec ps -eo args=").output.text == "/sbin/init\nps -eo args=\n"


def test_the_tools_for_reading_and_patching_work(shell):
    run = shell(files={"a.json": '{"port": 1}\n', "b.json": '{"port": 2}\n'})
    ran = run(
        "diff -u a.json b.json | patch -s a.json; jq .port a.json; rg -l --sort path 2; less a.json; file -b a.json"
    )
    assert ran.output.text == '2\na.json\nb.json\n{"port": 2}\nJSON text data\n'
