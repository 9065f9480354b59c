"""A virtual environment in .venv that holds this checkout, built as a wheel and installed."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = ROOT / ".venv"
PYTHON = HOME / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(extra: str) -> None:
    """Install the package with an `extra`, unless that was done since the source last changed."""
    if sys.version_info < (3, 14):  # noqa: UP036
        sys.exit("jaxmargin needs Python 3.14 or later.")
    sources = [ROOT / "pyproject.toml", *sorted((ROOT / "jaxmargin").rglob("*.py")), ROOT / "jaxmargin/__init__.pyi"]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    stamps = HOME / f"installed-{sys.implementation.cache_tag}"
    stamp = stamps / f"{extra}-{digest}"
    if stamp.exists():
        return
    print(f"Installing jaxmargin[{extra}] into {HOME.name} ...", file=sys.stderr)
    if not stamps.exists():
        venv.create(HOME, clear=True, with_pip=True)
        stamps.mkdir()
    for stale in stamps.iterdir():
        if not stale.name.endswith(digest):
            stale.unlink()
    command = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", f"{ROOT}[{extra}]"]
    if subprocess.call(command, stdout=sys.stderr):
        sys.exit("The installation failed; pip's message is above.")
    stamp.touch()


def run(module: str, arguments: list[str], directory: Path | None = None) -> int:
    """-P keeps the checkout off the path, so that it is the installed wheel that runs."""
    try:
        return subprocess.call([PYTHON, "-P", "-m", module, *arguments], cwd=directory)
    except KeyboardInterrupt:
        return 130
