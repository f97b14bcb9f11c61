"""The read-only root that every sandbox sees: `build` makes it once, and `mount_root` mounts it for this process.

It holds its own C library, so no file of the host is mounted. It leaves out conda's records, which name host paths.
"""

import asyncio
import atexit
import os
import shutil
import stat
import subprocess
import tempfile
import threading
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from subprocess import PIPE, STDOUT

from filelock import FileLock

from studyseal.harness.sandbox import inside
from studyseal.harness.sandbox.errors import SetupError, refused
from studyseal.harness.sandbox.inside.sink import AUTHORITY, NEW_CERTIFICATE
from studyseal.harness.sandbox.inside.snapshot import EPOCH, MINUTE_BITS, PROGRAM_FOLDER, STATE_FOLDER, WRITABLE

# Count up when this module's output or inside/devbox.c changes, so that existing installs build it again.
FOLDER = "root-7"
KEPT_FOLDERS = ("bin", "lib", "libexec", "share", "ssl")
LEFT_OUT = shutil.ignore_patterns(
    *("man", "doc", "info", "locale", "pod", "pkgconfig", "cmake", "bash-completion", "zsh", "*.a", "*.sample"),
    *("bwrap", "_sysconfigdata*.pyc"),
    *("gcc", "*-conda-linux-gnu*", "lib*san.so*", "libcc1*", "gprofng"),
)
PRELOADED = "usr/lib/libdevbox.so"
LINKS = {
    "bin": "usr/bin",
    "lib": "usr/lib",
    "lib64": "usr/lib",
    "usr/lib64": "lib",
    "usr/bin/sh": "bash",
    "usr/etc": "../etc",
}
FILES = {
    "etc/passwd": "root:x:0:0:root:/root:/bin/bash\ndev:x:1000:1000:Dev:/home/dev:/bin/bash\n"
    "nobody:x:65534:65534:nobody:/:/bin/false\n",
    "etc/group": "root:x:0:\ndev:x:1000:\nnogroup:x:65534:\n",
    "etc/hostname": "devbox\n",
    "etc/hosts": "",
    "etc/resolv.conf": "",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    "etc/gitconfig": "[user]\n\tname = Dev\n\temail = dev@devbox\n[init]\n\tdefaultBranch = main\n"
    "[core]\n\tpager = cat\n\teditor = true\n[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n[pack]\n\tthreads = 1\n",
    "usr/local/bin/hostname": "#!/bin/sh\nexec uname -n\n",
    # These trust the index's mtimes, which are out of date once a snapshot has reset the files' own.
    "usr/local/bin/git": '#!/bin/bash\ncase " $* " in *" --keep "* | *" --merge "* | *" --abort "* | *" --index "*)\n'
    '  (if [ "$1" = -C ]; then cd "$2"; fi; /usr/bin/git update-index -q --refresh) &>/dev/null\nesac\n'
    'exec /usr/bin/git "$@"\n',
    "etc/ld.so.preload": f"/{PRELOADED}\n",
}

NOBODY = 65534
# Mounts the root and any agent program, and then waits so that its namespace can be opened.
# Any folder of the prefix serves as a mount point. The empty top layer gives / one owner, size and date everywhere.
# A program is copied into memory if there is no overlayfs, or if its files are closed to the user who launches.
SCRIPT = f"""
mount() {{ command mount -n --no-canonicalize "$@"; }}
PATH=$PWD/bin
mount -t tmpfs -o size=4k,mode=755 tmpfs include
cd include
mkdir -m 755 top base root
chown "$1:$1" top
touch -d @{EPOCH} top
mount --bind .. base
mount -t overlay -o ro,lowerdir=top:base/{FOLDER} overlay root || mount --bind base/{FOLDER} root
if [ "$2" ]; then
  mkdir -m 755 files program
  mount --bind "$2" files
  [ "$1" = 0 ] || closed=$(find files -mindepth 1 '(' ! -perm -o=r -o -perm -u=x ! -perm -o=x ')' -print -quit)
  if [ "$closed" ] || ! mount -t overlay -o ro,lowerdir=top:files overlay program; then
    mount -t tmpfs tmpfs program
    cp -dR --preserve=mode,timestamps files/. program
    chmod -R a+rX program
  fi
fi
mount --rbind . /tmp
echo mounted
read -r
"""

_mounting = threading.Lock()


@dataclass(frozen=True)
class MountNamespace:
    """The private mount namespace from which bubblewrap is launched.

    `enter` goes before a command and needs the `descriptors`. `prefix` and `root` are as that command sees them, and
    `installed` is the prefix as the harness does.
    """

    enter: tuple[str, ...]
    descriptors: tuple[int, ...]
    prefix: Path
    root: Path
    installed: Path


def is_built(prefix: Path) -> bool:
    return (prefix / FOLDER).is_dir()


def build(prefix: Path) -> None:
    """Make the root from the packages that are installed in `prefix`, unless it is there already."""
    with FileLock(f"{prefix}.lock"):
        if is_built(prefix):
            return
        root = prefix / f"{FOLDER}.part"
        shutil.rmtree(root, ignore_errors=True)
        _link_packages(prefix, root)
        _add_system_files(root)
        _add_preloaded_library(prefix, root)
        _add_authority(prefix, root)
        _make_readable(prefix)
        for folder, _, _ in os.walk(root):
            os.utime(folder, (EPOCH, EPOCH))
        root.rename(prefix / FOLDER)


async def mount_root(prefix: Path) -> MountNamespace:
    """Mount the root in a private namespace, or use it where it lies if this user may not make one.

    The namespace has two uses. Root must launch as another user, who cannot reach root's cache, so the tools are at
    /tmp there. And a bind mount shows its source in /proc/self/mountinfo, where an overlay shows only relative names.
    """
    return await asyncio.to_thread(_mount, prefix, "")


async def mount_program(plain: MountNamespace, folder: Path) -> tuple[MountNamespace, Path]:
    """A namespace like `plain` that also holds an agent program's folder, and a path to it that names nothing."""
    if not folder.is_dir():
        raise SetupError(f"The agent's folder {folder} does not exist. Install the agent again, or correct its path.")

    def mount_once() -> tuple[MountNamespace, Path]:
        info = folder.stat()
        with _mounting:
            return _mount_program(plain, folder.resolve(), (info.st_ino, info.st_ctime_ns))

    return await asyncio.to_thread(mount_once)


@cache
def _mount_program(plain: MountNamespace, folder: Path, _version: tuple[int, int]) -> tuple[MountNamespace, Path]:
    if plain.enter:
        return _mount(plain.installed, str(folder)), Path("/tmp/program")
    copies = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, copies, ignore_errors=True)
    return plain, shutil.copytree(folder, Path(copies, "program"), symlinks=True)


def _mount(prefix: Path, program: str) -> MountNamespace:
    as_root = os.geteuid() == 0
    unshare = (f"{prefix}/bin/unshare", "--mount", "--propagation=slave", *(() if as_root else ("--map-root-user",)))
    script = (f"{prefix}/bin/bash", "--norc", "-ec", SCRIPT, "bash", str(NOBODY if as_root else 0), program)
    with subprocess.Popen((*unshare, *script), cwd=prefix, env={}, stdin=PIPE, stdout=PIPE, stderr=STDOUT) as process:
        said = b""
        for line in process.stdout or ():
            if line == b"mounted\n":
                return _hold_namespace(prefix, process.pid, as_root)
            said += line
    if as_root or program:
        raise refused(said.decode(errors="replace"))
    # AppArmor may give user namespaces to bubblewrap alone.
    return MountNamespace((), (), prefix, prefix / FOLDER, prefix)


def _hold_namespace(prefix: Path, pid: int, as_root: bool) -> MountNamespace:
    """Open a process's namespaces, which keeps them alive without it for as long as the harness runs."""
    kinds = {"mount": "mnt"} if as_root else {"mount": "mnt", "user": "user"}
    descriptors = {flag: os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY) for flag, kind in kinds.items()}
    # Started by root, bubblewrap ignores the process limit and leaves /proc/sys writable.
    user = (f"--setuid={NOBODY}", f"--setgid={NOBODY}") if as_root else ("--preserve-credentials",)
    enter = (str(prefix / "bin/nsenter"), *(f"--{flag}=/proc/self/fd/{fd}" for flag, fd in descriptors.items()), *user)
    return MountNamespace(enter, tuple(descriptors.values()), Path("/tmp/base"), Path("/tmp/root"), prefix)


def _link_packages(prefix: Path, root: Path) -> None:
    libc = next(prefix.glob("*-conda-linux-gnu/sysroot/lib64"))
    # Some agent programs set LC_ALL=C.UTF-8 for their commands, and bash warns if there is no such locale.
    locale = (libc.parent / "usr/lib64/locale/C.utf8", "lib/locale/C.utf8")
    for source, name in (*((prefix / name, name) for name in KEPT_FOLDERS), (libc, "lib"), locale):
        target = root / "usr" / name
        shutil.copytree(source, target, symlinks=True, ignore=LEFT_OUT, copy_function=_link, dirs_exist_ok=True)


def _link(source: str, target: str) -> None:
    if source.endswith(".pyc"):
        # Installing changes the sources' mtimes, and Python would compile them again at every start.
        # Flags of 1 mark bytecode that is used without a check (PEP 552).
        code = Path(source).read_bytes()
        Path(target).write_bytes(code[:4] + (1).to_bytes(4, "little") + code[8:])
        return
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _add_system_files(root: Path) -> None:
    for folder in ("/proc", "/etc", "/usr/local/bin", PROGRAM_FOLDER, STATE_FOLDER, *WRITABLE):
        (root / folder.lstrip("/")).mkdir(parents=True, exist_ok=True)
    for name, text in FILES.items():
        (root / name).write_text(text)
        (root / name).chmod(0o755 if text.startswith("#!") else 0o644)
    for name, target in LINKS.items():
        (root / name).unlink(missing_ok=True)
        (root / name).symlink_to(target)
    for name in (*FILES, *LINKS):
        os.utime(root / name, (EPOCH, EPOCH), follow_symlinks=False)


def _add_preloaded_library(prefix: Path, root: Path) -> None:
    """Compile inside/devbox.c, which gives the sandbox its date and its disk."""
    compiler = next(prefix.glob("bin/*-conda-linux-gnu-gcc"))
    options = ("-shared", "-fPIC", "-O2", "-s", "-pipe", f"-DEPOCH={EPOCH}LL", f"-DMINUTE_BITS={MINUTE_BITS}")
    source = (files(inside) / "devbox.c").read_bytes()
    _run_tool((compiler, *options, "-x", "c", "-", "-o", root / PRELOADED), source)
    os.utime(root / PRELOADED, (EPOCH, EPOCH))


def _run_tool(command: tuple[Path, *tuple[Path | str, ...]], given: bytes = b"") -> bytes:
    ran = subprocess.run(command, input=given, env={"PATH": str(command[0].parent)}, capture_output=True, check=False)
    if ran.returncode:
        raise OSError(f"{command[0].name} failed: {ran.stderr.decode(errors='replace')}")
    return ran.stdout


def _add_authority(prefix: Path, root: Path) -> None:
    """Add the certificate authority with which the sink answers HTTPS. Only this root trusts its key."""
    options = ("-config", prefix / "ssl/openssl.cnf", "-subj", "/O=Local CA")
    made = _run_tool((prefix / "bin/openssl", *NEW_CERTIFICATE, *options, "-addext", "keyUsage=keyCertSign"))
    trusted = root / "usr/ssl/cacert.pem"
    certificate = made[made.index(b"-----BEGIN CERTIFICATE") :]
    for path, data in ((root / AUTHORITY.lstrip("/"), made), (trusted, trusted.read_bytes() + certificate)):
        # The package's own file is the same inode.
        path.unlink(missing_ok=True)
        path.write_bytes(data)
        os.utime(path, (EPOCH, EPOCH))


def _make_readable(prefix: Path) -> None:
    """Undo a strict umask, since root runs these public programs as another user. The folders above stay closed."""
    for folder, _, names in os.walk(prefix):
        for path in (Path(folder), *(Path(folder, name) for name in names)):
            mode = path.lstat().st_mode
            wanted = 0o755 if mode & stat.S_IXUSR else 0o644
            if not stat.S_ISLNK(mode) and stat.S_IMODE(mode) != wanted:
                path.chmod(wanted)
