from studyseal.harness.verifiers.agent.observations import KIB, Changes


def test_every_writable_place_is_covered(shell):
    run = shell(files={"d/kept": "k", "gone": "g"}, setup="echo s >~/made")
    assert run.initial.applied_to({}) == {"/workspace/d/kept": b"k", "/workspace/gone": b"g", "/home/dev/made": b"s\n"}
    changes = run("rm gone; touch d/kept; for place in . ~ /tmp /dev/shm /dev / /usr; do : >$place/n; done").changes
    assert set(changes.written) == {"/workspace/n", "/home/dev/n", "/tmp/n", "/dev/shm/n"}
    assert changes.removed == ("/workspace/gone",)
    assert run("true").changes == Changes()


def test_an_edit_that_keeps_size_and_mtime_is_seen(shell):
    run = shell(files={"f": "one"})
    assert run("cp -p f g; printf two >f; touch -r g f; rm g").changes.written["/workspace/f"].text == "two"


def test_a_link_out_of_the_workspace_is_stored_and_never_followed(shell, tmp_path):
    outside = tmp_path / "outside"
    outside.write_text("made for this test")
    before = outside.stat()
    ran = shell()(f"ln -s {outside} file; ln -s {tmp_path} folder; ln -s / top; cat file; echo x >file; rm -r folder/")
    assert ran.changes == Changes(
        links={"/workspace/file": str(outside), "/workspace/folder": str(tmp_path), "/workspace/top": "/"}
    )
    assert "made for" not in ran.output.text
    assert (outside.stat().st_atime_ns, outside.stat().st_ctime_ns) == (before.st_atime_ns, before.st_ctime_ns)
    assert outside.read_text() == "made for this test"


def test_a_file_replaced_by_a_fifo_is_removed(shell):
    assert shell(files={"f": "x"})("rm f; mkfifo f").changes == Changes(removed=("/workspace/f",))


def test_locked_files_and_folders_are_read_and_stay_locked(shell):
    run = shell()
    assert run("mkdir -p a/b; echo x >a/b/f; chmod 000 a/b/f a/b a .").changes.written["/workspace/a/b/f"].text == "x\n"
    ran = run("for path in /workspace{,/a,/a/b,/a/b/f}; do stat -c %a $path; chmod 700 $path; done")
    assert (ran.output.text, ran.changes) == ("0\n" * 4, Changes())


def test_odd_names_stay_distinct_and_can_be_stored(shell):
    changes = shell()(r"touch $'\xff' '\xff' $'a\nb' é; ln -s $'\xfe' link").changes
    assert set(changes.written) == {f"/workspace/{name}" for name in (r"\xff", r"\x5cxff", "a\nb", "é")}
    assert changes.links == {"/workspace/link": r"\xfe"}
    assert Changes.model_validate_json(changes.model_dump_json()) == changes


def test_a_very_deep_tree_is_named_where_it_is_cut(shell):
    ran = shell()('python -c \'import os\nfor _ in range(3000): os.mkdir("d"); os.chdir("d")\nopen("f", "w")\'')
    (folder,) = ran.changes.omitted
    assert folder.startswith("/workspace/d/d/")
    assert folder.endswith("/")


def test_the_smallest_files_are_stored_first_and_the_rest_are_named_when_they_change(shell):
    run = shell({"stored_bytes": KIB})
    changes = run("truncate -s 1P a; truncate -s 700 b; truncate -s 600 c; echo >d").changes
    assert set(changes.written) == {"/workspace/c", "/workspace/d"}
    assert changes.omitted == ("/workspace/a", "/workspace/b")
    assert run("true").changes == Changes()
    assert run("echo 1<>a; echo 1<>c").changes == Changes(omitted=("/workspace/a", "/workspace/c"))


def test_a_flood_of_empty_files_is_stopped_and_hides_no_loss(shell):
    run = shell({"files": 200}, files={"z/kept": "k", "z/lost": "l"})
    ran = run("rm z/lost; for n in {1..3000}; do : >$n; done; sleep 60")
    assert (ran.exit_code, ran.output.text) == (137, "Killed: too many files\n")
    assert (ran.changes.removed, ran.changes.omitted) == (("/workspace/z/lost",), ("/workspace/",))
    assert len(ran.changes.written) <= 200
    assert run("sleep 0.1; rm [0-9]*").exit_code == 0
