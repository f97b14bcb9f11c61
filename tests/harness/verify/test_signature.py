import shutil
import subprocess

import pytest

from studyseal.harness.evidence.canonical import sha256


@pytest.fixture
def keys(tmp_path):
    for name in ("ours", "theirs"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", name, "-f", tmp_path / name], check=True)
    (tmp_path / "allowed").write_text(f"# Keys\r\nlab@example.org {(tmp_path / 'ours.pub').read_text()}")


pytestmark = pytest.mark.usefixtures("keys")


def test_a_signed_run_passes_with_the_signers_key_alone(cli, reference):
    assert "seal.json.sig is missing" in cli("verify", reference, "--signers", "allowed").out
    assert [cli("sign", reference, "--key", name).code for name in ("absent", "ours", "theirs")] == [2, 0, 2]
    assert "signed by lab@example.org" in cli("verify", reference, "--signers", "allowed").out
    assert [cli("verify", reference, "--signers", name).code for name in ("ours.pub", "theirs.pub")] == [0, 1]
    assert "signature  not checked  it is signed" in cli("verify", reference).out


def test_a_signature_does_not_carry_over_to_another_seal(cli, reference):
    cli("sign", reference, "--key", "ours")
    cli("rescore", reference, "--name", "a")
    shutil.copy(reference / "seal.json.sig", reference / "attachments/a")
    result = cli("verify", reference / "attachments/a", "--signers", "allowed")
    assert (result.code, "is not a signature of this seal.json" in result.out) == (1, True)


def test_keys_inside_the_run_are_refused(cli, reference, tmp_path):
    cli("sign", reference, "--key", "theirs")
    result = cli("verify", reference, "--signers", shutil.copy(tmp_path / "theirs.pub", reference))
    assert (result.code, "inside the run" in result.err) == (2, True)


def test_a_run_that_does_not_verify_is_not_signed(cli, reference):
    (reference / "records.jsonl").write_text("")
    assert (cli("sign", reference, "--key", "ours").code, (reference / "seal.json.sig").exists()) == (1, False)


def test_a_run_is_held_to_the_plan_hash_that_was_posted(cli, out):
    cli("run", "reference", "--out", out)
    posted = cli("plan", "reference", "--json").json["plan_sha256"]
    given = (posted.upper(), sha256(b"another"), posted[:8])
    assert [cli("verify", out, "--plan-hash", digest).code for digest in given] == [0, 1, 2]
