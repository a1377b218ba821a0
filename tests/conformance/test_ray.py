"""A real Ray cluster of two nodes on the loopback address, one of which is killed in the middle of the run."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from conftest import SAMPLES, files, wait_for

# Ray stays on 127.0.0.1 only in its single-machine mode, where `ray start` adds no node. So the second one is
# started as Ray's own `cluster_utils` starts nodes.
SECOND_NODE = """
import sys, time
from ray._private.node import Node
from ray._private.parameter import RayParams
sizes = {"num_cpus": 1, "object_store_memory": 100_000_000}
node = Node(RayParams(gcs_address=sys.argv[1], node_ip_address="127.0.0.1", **sizes), head=False, spawn_reaper=False)
print("Ray runtime started")
time.sleep(600)
"""


def kill(node):
    with suppress(ProcessLookupError):
        os.killpg(node.pid, signal.SIGKILL)
    node.wait()


def test_losing_a_node_changes_no_byte(work, monkeypatch):
    dice = random.Random(0)
    records = [{"text": " ".join(str(dice.randrange(10**6)) for _ in range(40))} for _ in range(20_000)]
    # The tokenizer is in a cache of which only the submitting process is told.
    cached, commit = work.folder / "hub/models--o--m", "0" * 40
    shutil.copytree(SAMPLES / "tokenizer", cached / "snapshots" / commit)
    (cached / "trees").mkdir()
    (cached / f"trees/{commit}.json").write_text('{"files": {"tokenizer.json": {}}}')
    hub = {"HF_HUB_CACHE": str(work.folder / "hub"), "HF_HUB_OFFLINE": "1"}
    tokenizer = {"path": "o/m", "revision": commit}
    Path("checks.py").write_text(
        "import recipe_rs\nodd = recipe_rs.step(lambda r: r['text'][-1] in '13579', name='odd')"
    )
    keys = {"plugins": ["checks.py"], "steps": ["odd"], "dedup": "exact", "shuffle": True, "unit_size": "100KB"}
    recipe, wheel = work.recipe(records, "pt", tokenizer, **keys), [sys.executable, "-m", "recipe_rs"]
    subprocess.run([*wheel, "run", recipe, "--output", "expected"], env=os.environ | hub, check=True)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "disabled"}
    for name, value in (settings | {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}).items():
        monkeypatch.setenv(name, value)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    address = f"127.0.0.1:{port}"

    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))

        def start(log, *arguments):
            output = stack.enter_context(Path(log).open("w"))
            node = subprocess.Popen([sys.executable, "-u", *arguments], stdout=output, start_new_session=True)
            stack.callback(kill, node)
            wait_for(lambda: "Ray runtime started" in Path(log).read_text() or node.poll() is not None)
            assert node.poll() is None
            return node

        head = ["--head", "--block", "--node-ip-address=127.0.0.1", f"--port={port}", f"--temp-dir={scratch}"]
        head += [
            "--num-cpus=1",
            "--object-store-memory=100000000",
            "--disable-usage-stats",
            "--include-dashboard=false",
        ]
        start("head.log", "-m", "ray.scripts.scripts", "start", *head)
        second = start("second.log", "-c", SECOND_NODE, address)
        submit = [*wheel, "submit", "ray", recipe, "--output=out", "--workers=16", f"--address={address}"]
        run = subprocess.Popen([*submit, f"--python={sys.executable}"], env=os.environ | hub, start_new_session=True)
        stack.callback(kill, run)
        wait_for(lambda: any(Path("out/.work").glob("encode-*")) or run.poll() is not None)
        kill(second)
        assert not Path("out/manifest.json").exists()
        assert run.wait(timeout=300) == 0

    assert files(Path("out")) == files(Path("expected"))
    assert json.loads(Path("out/manifest.json").read_text())["rows"] == sum(
        int(each["text"][-1]) % 2 for each in records
    )
