"""How long a user waits for the help, the list or a mistake's message, beside the time of `import torch`."""

import os
import subprocess
import sys
import tempfile
from functools import partial

from targets import Targets, fastest

PEER = "import torch"
STATUSES = {"--help": 0, "list": 0, "compare iris --trials 0": 2, "compare iris --optimizers moun": 2}


def python(*arguments, status=0):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stderr


def main():
    targets = Targets()
    work = {code: partial(python, "-c", code) for code in (PEER, "import schuss")}
    for line, status in STATUSES.items():
        work[f"schuss {line}"] = partial(python, "-m", "schuss", *line.split(), status=status)
    with tempfile.TemporaryDirectory() as cache:  # both sides load byte code, as they do once installed
        os.environ.update(PYTHONPYCACHEPREFIX=cache, PYTHONDONTWRITEBYTECODE="")
        times = fastest(work)
    peer = times.pop(PEER)
    print(f"{PEER}: {peer * 1000:.0f} ms")
    for name, seconds in times.items():
        targets.at_most(f"{name}, {seconds * 1000:.0f} ms, of the time of {PEER}", seconds / peer, 0.2)
    targets.finish()


if __name__ == "__main__":
    main()
