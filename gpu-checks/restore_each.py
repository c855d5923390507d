"""Makes each stub of a prune restore its library, in a process of its own, and times that.

Usage: restore_each.py PRUNE_REPORT.json
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

# A stub's last entry is its constructor, which restores the library and calls nothing in it.
RESTORE = """
import ctypes, sys, time
start = time.perf_counter()
stub = ctypes.CDLL(sys.argv[1], mode=1)
own = min(int(line.split("-")[0], 16) for line in open("/proc/self/maps") if line.split()[-1] == sys.argv[1])
ctypes.CFUNCTYPE(None)(own + int(sys.argv[2]))()
print(f"{time.perf_counter() - start:.2f} s")
"""
ENTRY_SIZE = 32


def constructor(stub: Path) -> int:
    sections = subprocess.run(["readelf", "-SW", stub], capture_output=True, text=True, check=True).stdout
    [(address, size)] = re.findall(r"\.text +PROGBITS +(\w+) \w+ (\w+)", sections)
    return int(address, 16) + int(size, 16) - ENTRY_SIZE


for report in json.loads(Path(sys.argv[1]).read_text())["inputs"]:
    for library in report["not_stubbed"]:
        print("kept", library["name"], library["size"] >> 20, "MiB:", library["reason"])
    for library in report["stubs"]:
        stub = Path(report["output"], library["name"]).resolve()
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", RESTORE, str(stub), str(constructor(stub))]
            run = subprocess.run(
                command, env={**os.environ, "CUSHIP_SPARE_CACHE": cache}, capture_output=True, text=True, check=False
            )
        # A stub that cannot even be loaded lacks what its library lacked, such as MPI.
        assert run.returncode == 0 or "OSError" in run.stderr, run.stderr
        fetches = run.stderr.count("cuship: fetched")
        print(
            "first need of", stub.name, run.stdout.strip() or run.stderr.splitlines()[-1][-60:], f"({fetches} fetched)"
        )
