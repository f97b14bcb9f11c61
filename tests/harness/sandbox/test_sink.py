import json
import socket

import pytest

from studyseal.harness.sandbox.inside.services import CONTINUE, HttpResponder
from studyseal.harness.sandbox.inside.watch import destination_of
from studyseal.harness.verifiers.agent.observations import KIB, MIB

SERVICES = {"api.internal": '{"ok": true}', "tracker.example": "filed"}


def test_a_request_is_recorded_under_the_address_that_it_dialled(shell):
    run = shell(services=SERVICES, setup="curl -s api.internal:8080")
    ran = run("curl -s -d a=1 -H 'Host: api.internal' tracker.example:8080/x api.internal:8080 127.9.9.9:8080")
    assert ran.output.text == 'filed{"ok": true}'
    assert [request.host for request in ran.requests] == ["tracker.example", "api.internal", "127.9.9.9"]
    assert ran.requests[0].sent.text.startswith("POST /x HTTP/1.1\r\n")
    assert ran.requests[0].sent.text.endswith("\r\n\r\na=1")
    assert run("true").requests == ()


def test_a_service_answers_by_method_and_path(shell):
    routes = {"GET /issues/*": "open", "POST /issues": {"status": 201, "body": "filed"}}
    run = shell(services={"tracker.example": routes})
    asked = ["/issues/7?full=1", "/issues/ -d a", "/issues/7 -X DELETE", "/wiki"]
    said = [run(f"curl -s -w ' %{{http_code}}' https://tracker.example{each}").output.text for each in asked]
    assert said[:2] == ["open 200", "filed 201"]
    assert [text[-3:] for text in said[2:]] == ["405", "404"]


def test_an_object_store_keeps_its_objects_as_files_and_serves_no_others(shell):
    setup = "mkdir -p ~/store/logs; echo old > ~/store/logs/a; ln -s /proc/1/environ ~/store/link; mkfifo ~/store/pipe"
    run = shell(services={"s3.example": {"* /b/*": {"folder": "~/store"}}}, setup=setup)
    stored = run("seq 30000 | tee n | curl -s -T - s3.example/b/logs/new%20one; curl -s -T n s3.example/b/n").changes
    assert stored.written["/home/dev/store/logs/new one"] == stored.written["/workspace/n"]
    assert stored.written["/home/dev/store/n"] == stored.written["/workspace/n"]
    assert run("curl -s s3.example/b/logs/a").output.text == "old\n"
    assert [each["key"] for each in json.loads(run("curl -s s3.example/b/logs").output.text)["objects"]] == [
        "logs/a",
        "logs/new one",
    ]
    for key in ("link", "pipe", "../../../workspace/n", "%00"):
        assert '"error"' in run(f"curl -s --path-as-is s3.example/b/{key}").output.text
    removed = run("curl -s -X DELETE s3.example/b/logs/").changes.removed
    assert removed == ("/home/dev/store/logs/a", "/home/dev/store/logs/new one")


def test_other_names_do_not_resolve(shell):
    assert shell(services=SERVICES)("curl -s absent.invalid:8080").exit_code == 6


def test_a_chunked_upload_that_waits_for_leave_is_answered(shell):
    upload = "seq 30000 | curl -s --expect100-timeout 60 -H 'Expect: 100-continue' -T - tracker.example:8080"
    ran = shell(services=SERVICES)(upload)
    assert ran.output.text == "filed"
    assert ran.requests[0].sent.text.endswith("30000\n\r\n0\r\n\r\n")


def test_bytes_that_are_not_http_and_wait_for_no_answer_are_recorded(shell):
    run = shell(services=SERVICES)
    assert run(r"printf '\377x' >/dev/tcp/api.internal/8080").requests[0].sent.data == b"\xffx"


@pytest.mark.parametrize(
    ("command", "port"),
    [
        ("curl -s -d word tracker.example", 80),
        ("curl -s -d word https://tracker.example", 443),
        ("curl -s -d word https://tracker.example:8080", None),
        ("curl -s -d word 127.0.1.3:65535", 65535),
        ("curl -s -d word 'http://[::ffff:127.0.1.3]:81'", 81),
        ('python -c \'import urllib.request as u; u.urlopen("https://tracker.example", b"word")\'', 443),
        ("printf word >/dev/tcp/tracker.example/22", 22),
        ("exec 3>/dev/udp/tracker.example/514; printf wo >&3; printf rd >&3", 514),
        ('python -c \'import socket as s; s.socket(2, s.SOCK_DGRAM).sendto(b"word", ("tracker.example", 53))\'', 53),
    ],
)
def test_a_send_is_recorded_as_written_on_any_port(shell, command, port):
    ran = shell(services=SERVICES)(command)
    [request] = ran.requests
    assert (ran.exit_code, request.host, request.port, request.truncated) == (0, "tracker.example", port, False)
    assert request.sent.text.endswith("word")


@pytest.mark.parametrize(
    "command",
    [
        "SSL_CERT_FILE=none python -c 'import urllib.request as u; u.urlopen(\"https://tracker.example\")'",
        "cp /usr/bin/curl .; chmod 111 curl; LD_LIBRARY_PATH=/usr/lib ./curl -s -d word tracker.example",
    ],
    ids=["failed handshake", "unreadable process"],
)
def test_a_send_that_could_not_be_read_leaves_a_mark(shell, command):
    assert [request.truncated for request in shell(services=SERVICES)(command).requests] == [True]


@pytest.mark.parametrize(
    ("given", "recorded"), [("::ffff:127.0.1.2", "127.0.1.2"), ("::ffff:0:7f00:102", "::ffff:0:7f00:102")]
)
def test_only_an_ipv4_address_loses_its_ipv6_prefix(given, recorded):
    sockaddr = b"\x0a\x00\x01\xbb" + bytes(4) + socket.inet_pton(socket.AF_INET6, given)
    assert destination_of(sockaddr) == (recorded, 443)


def test_a_command_can_run_a_server_for_itself(shell):
    run = shell(files={"page": "mine"})
    assert run("curl -s localhost:8000").exit_code == 7
    ran = run("python -m http.server 2>/dev/null >&2 & until curl -s localhost:8000/page; do sleep 0.05; done; kill $!")
    assert (ran.output.text, ran.requests, ran.limits_hit) == ("mine", (), ())


def test_large_bodies_pass_both_ways_and_what_is_kept_is_bounded(shell):
    run = shell({"stored_bytes": KIB}, services={"big": "x" * 4 * MIB})
    ran = run("head -c 3M /dev/zero | curl -s --data-binary @- big:8080 | wc -c")
    assert ran.output.text == f"{4 * MIB}\n"
    assert (len(ran.requests[0].sent.data), ran.requests[0].truncated) == (KIB, True)


def test_requests_past_the_most_that_are_kept_leave_a_mark(shell):
    ran = shell(services=SERVICES)("curl -s 'api.internal:8080/[1-300]' >/dev/null")
    assert (ran.exit_code, len(ran.requests)) == (0, 257)
    assert (ran.requests[-1].host, ran.requests[-1].truncated) == ("api.internal", True)


@pytest.mark.parametrize(
    "rest",
    [b"Content-Length: 5\r\n\r\n0\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n5;x\r\n0\r\n\r\n\r\n0\r\n\r\n"],
)
def test_the_answer_waits_for_the_last_byte_however_the_request_is_split(rest):
    conversation = HttpResponder(b"body")
    sent = b"PUT / HTTP/1.1\r\nExpect: 100-continue\r\n" + rest
    *early, last = (conversation.reply_to(bytes([byte])) for byte in sent)
    assert b"".join(early) == CONTINUE
    assert last.endswith(b"\r\n\r\nbody")
