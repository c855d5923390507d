"""Imports each top-level package of this environment in a process of its own, and prints what came of it.

An import that has one of the arguments on its module path, or maps a file from there, is reported as such.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

SECONDS = 600

ACTIVATED = {"PATH": f"{sys.prefix}/bin:{os.defpath}", "PYTHONDONTWRITEBYTECODE": "1"}
if os.path.isdir(f"{sys.prefix}/conda-meta"):
    ACTIVATED["CONDA_PREFIX"] = sys.prefix

IMPORT = r"""
import sys
name, *forbidden = sys.argv[1:]
del sys.argv[1:]
try:
    __import__(name)
    outcome = "ok"
except BaseException as error:
    outcome = type(error).__name__
used = " ".join(sys.path) + open("/proc/self/maps").read()
if any(directory + "/" in used for directory in forbidden):
    outcome = "came from the original"
print("\noutcome:", outcome, flush=True)
"""


def packages() -> list[str]:
    directories = [path for path in sys.path if "site-packages" in path and os.path.isdir(path)]
    entries = [entry for directory in directories for entry in os.listdir(directory)]
    names = {entry.split(".")[0] if entry.endswith((".py", ".so")) else entry for entry in entries}
    return sorted(name for name in names if name.isidentifier() and name != "__pycache__")


def attempt(name: str) -> str:
    # An empty home, so that no import finds what an earlier one cached.
    with tempfile.TemporaryDirectory() as home:
        try:
            run = subprocess.run(
                [sys.executable, "-I", "-B", "-c", IMPORT, name, *sys.argv[1:]],
                cwd=home,
                env={**ACTIVATED, "HOME": home},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return f"import {name}: timed out"
    outcome = run.stdout.rpartition("\noutcome: ")[2].partition("\n")[0]
    return f"import {name}: {f'exit status {run.returncode}' if run.returncode else outcome}"


with ThreadPoolExecutor(2) as pool:
    print(*pool.map(attempt, packages()), sep="\n")
