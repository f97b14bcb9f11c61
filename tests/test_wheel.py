import shutil
import subprocess
import sys
import zipfile

from tests.support import ROOT

PACKAGES = ("adapters", "analysis", "harness", "studies")


def test_the_wheel_holds_every_source_and_data_file_under_one_name(tmp_path):
    source = tmp_path / "source"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    expected = {f"studyseal/{path.relative_to(source)}" for path in source.rglob("*") if path.is_file()}
    expected = {name.replace("harness/public/", "") for name in expected}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-index", "--no-build-isolation", source]
    subprocess.run(build, cwd=tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
