"""How much of a command's work its busiest thread does, on Linux.

    python busiest_thread.py recipe run big.yaml --threads 32

More cores can speed a run up by the inverse of that share at most. Work that threads do in turn does not show in it.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any


def measure(command: list[Any]) -> dict[str, float]:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    nanoseconds: dict[Path, int] = {}
    while True:
        ended, status, usage = os.wait4(process.pid, os.WNOHANG)
        if ended:
            break
        for thread in Path(f"/proc/{process.pid}/task").glob("*"):
            # The thread may have ended meanwhile.
            with suppress(OSError):
                nanoseconds[thread] = int((thread / "schedstat").read_text().split()[0])
        time.sleep(0.02)
    if status != 0:
        sys.exit(f"{command} failed")
    seconds = usage.ru_utime + usage.ru_stime
    share = max(nanoseconds.values()) / 1e9 / seconds
    return {"busiest": round(share, 3), "cpu_s": round(seconds, 2), "peak_mb": usage.ru_maxrss // 1024}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1:])))
