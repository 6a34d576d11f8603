"""Run all the benchmarks, or the named ones, each in a process of its own.

    python benchmarks/run.py [NAME ...]

Those that lack a GPU or their data say so and are skipped. The exit status is 1 if any misses a target or fails.
"""

import subprocess
import sys
import time
from pathlib import Path


def scripts():
    here = Path(__file__).resolve()
    others = (path for path in sorted(here.parent.glob("*.py")) if path != here)
    return {path.stem: path for path in others if '__name__ == "__main__"' in path.read_text(encoding="utf-8")}


def main(names):
    found, lines = scripts(), []
    for name in set(names) - found.keys():
        raise SystemExit(f'no benchmark "{name}"; choose from {", ".join(found)}')
    for name in names or found:
        print(f"\n== {name}", flush=True)
        started, status = time.perf_counter(), subprocess.call([sys.executable, found[name]])
        lines.append((status, f"{name}, {time.perf_counter() - started:.0f} s"))
    print("", *(f"{'MISSED or failed' if status else 'ok':16} {line}" for status, line in lines), sep="\n")
    return int(any(status for status, _ in lines))


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
