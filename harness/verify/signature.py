"""Signs a seal and checks its signature, through `ssh-keygen -Y`."""

import subprocess
import tempfile
from pathlib import Path

from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import SEAL, SIGNATURE
from studyseal.harness.study.files import read_text
from studyseal.harness.verify.checks import Check, checked, unchecked

NAMESPACE = "studyseal"
KEY_TYPES = ("ssh-", "ecdsa-sha2-", "sk-ssh-", "sk-ecdsa-")


def sign(folder: Path, key: Path) -> None:
    """Writes the signature of a run's or an attachment's seal beside it. `key` is an SSH key."""
    if (folder / SIGNATURE).exists():
        raise InputError(f"{folder / SIGNATURE} exists, and is left as it is. Remove it to sign with another key.")
    signed = _keygen(["sign", "-n", NAMESPACE, "-f", str(key.absolute())], (folder / SEAL).read_bytes())
    if signed.returncode:
        raise InputError(f"ssh-keygen could not sign with {key}: {signed.stderr.decode(errors='replace').strip()}")
    with (folder / SIGNATURE).open("xb") as file:
        file.write(signed.stdout)


def check_signature(folder: Path, signers: Path | None, run: Path) -> Check:
    """Checks that a key in the file `signers` signed the folder's seal. That file must lie outside the `run`."""
    signature = folder / SIGNATURE
    if signers is None:
        why = "it is signed: give the keys that you trust with --signers" if signature.exists() else "it is not signed"
        return unchecked("signature", why, needed=False)
    if any(path.is_relative_to(run.resolve()) for path in (signers.resolve(), signers.parent.resolve())):
        raise InputError(
            f"{signers} is inside the run, so whoever made the run chose its keys. Name a file of your own."
        )
    allowed = "".join(_allowed_signer(line, number) for number, line in enumerate(read_text(signers).splitlines(), 1))
    if not signature.exists():
        return checked("signature", [f"{SIGNATURE} is missing, so no one has signed this."])
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as keys:
        keys.write(allowed)
        keys.flush()
        files = ["-f", keys.name, "-s", str(signature.absolute())]
        names = _keygen(["find-principals", *files], b"").stdout.decode(errors="replace").splitlines()
        for name in names:
            if _keygen(["verify", "-n", NAMESPACE, "-I", name, *files], (folder / SEAL).read_bytes()).returncode == 0:
                return checked("signature", [], f"signed by {name}")
    problem = f"is not a signature of this {SEAL}" if names else f"was not made by any key in {signers.name}"
    return checked("signature", [f"{SIGNATURE} {problem}."])


def _allowed_signer(line: str, number: int) -> str:
    """A line for ssh-keygen's list of allowed signers. A plain public key is listed under the name in its comment."""
    words = line.split()
    if len(words) > 1 and words[0].startswith(KEY_TYPES) and words[1].startswith("AAAA"):
        return f"{words[2] if len(words) > 2 else f'key-{number}'} {words[0]} {words[1]}\n"
    return f"{line}\n"


def _keygen(arguments: list[str], message: bytes) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["ssh-keygen", "-Y", *arguments], input=message, capture_output=True, check=False)
    except FileNotFoundError:
        raise InputError("ssh-keygen is not installed. Install OpenSSH 8.2 or later.") from None
