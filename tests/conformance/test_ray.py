"""A real Ray cluster of two nodes on the loopback address, one of which is killed in the middle of the run."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import s3
from conftest import SAMPLES, SELECTING, documents, files, wait_for, write_jsonl

WHEEL = [sys.executable, "-m", "recipe_rs"]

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


@pytest.fixture
def cluster(monkeypatch):
    """Starts two nodes, which know nothing of any bucket or cache. Gives the address and the second node."""
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "disabled"}
    for name, value in (settings | {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}).items():
        monkeypatch.setenv(name, value)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    # Should no keys reach a worker, its search for a role goes to a port of ours that is closed.
    environment |= {"HF_HUB_OFFLINE": "1", "AWS_METADATA_ENDPOINT": f"http://127.0.0.1:{s3.free_port()}"}
    port = s3.free_port()
    address = f"127.0.0.1:{port}"

    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))

        def start(name, *arguments):
            home = Path(scratch, name)
            home.mkdir()
            log, own = home / "log", environment | {"TMPDIR": str(home)}
            output = stack.enter_context(log.open("w"))
            node = subprocess.Popen(
                [sys.executable, "-u", *arguments], stdout=output, cwd=home, env=own, start_new_session=True
            )
            stack.callback(kill, node)
            wait_for(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None)
            assert node.poll() is None
            return node

        head = ["--head", "--block", "--node-ip-address=127.0.0.1", f"--port={port}", f"--temp-dir={scratch}"]
        head += [
            "--num-cpus=1",
            "--object-store-memory=100000000",
            "--disable-usage-stats",
            "--include-dashboard=false",
        ]
        start("head", "-m", "ray.scripts.scripts", "start", *head)
        yield address, start("second", "-c", SECOND_NODE, address)


def submit_and_kill(cluster, arguments, is_under_way, environment):
    """Returns what the command has shown while it waited."""
    (address, second), log = cluster, Path("submit.log").absolute()
    submit = [*WHEEL, "submit", "ray", *arguments, f"--address={address}", f"--python={sys.executable}"]
    with ExitStack() as stack:
        errors = stack.enter_context(log.open("w"))
        run = subprocess.Popen(submit, env=os.environ | environment, stderr=errors, start_new_session=True)
        stack.callback(kill, run)
        wait_for(lambda: is_under_way() or run.poll() is not None)
        assert run.poll() is None, log.read_text()
        kill(second)
        assert run.wait(timeout=400) == 0, log.read_text()
    return log.read_text()


def test_losing_a_node_changes_no_byte(work, cluster):
    records = documents(20_000, 0)
    # The tokenizer is in a cache of which only the submitting process is told.
    cached, commit = work.folder / "hub/models--o--m", "0" * 40
    shutil.copytree(SAMPLES / "tokenizer", cached / "snapshots" / commit)
    (cached / "trees").mkdir()
    (cached / f"trees/{commit}.json").write_text('{"files": {"tokenizer.json": {}}}')
    hub = {"HF_HUB_CACHE": str(work.folder / "hub"), "HF_HUB_OFFLINE": "1"}
    Path("checks.py").write_text(
        "import recipe_rs\nodd = recipe_rs.step(lambda r: r['text'][-1] in '13579', name='odd')"
    )
    keys = {"plugins": ["checks.py"], "steps": ["odd"], "dedup": "exact", "shuffle": True, "unit_size": "100KB"}
    recipe = work.recipe(records, "pt", {"path": "o/m", "revision": commit}, **keys)
    subprocess.run([*WHEEL, "run", recipe, "--output", "expected"], env=os.environ | hub, check=True)

    submit_and_kill(
        cluster, [recipe, "--output=out", "--workers=6"], lambda: any(Path("out/.work").glob("encode-*")), hub
    )
    assert files(Path("out")) == files(Path("expected"))
    assert json.loads(Path("out/manifest.json").read_text())["rows"] == sum(
        each["text"][-1] in "13579" for each in records
    )


def test_nodes_need_nothing_in_common_but_a_bucket(bucket, cluster):
    home = Path("home").absolute()
    shutil.copytree(SAMPLES / "tokenizer", home / "tokenizer")
    (home / "digits.py").write_text("UNWANTED = '0'")
    (home / "checks.py").write_text(
        "import digits, recipe_rs\nsome = recipe_rs.step(lambda r: r['text'][-1] != digits.UNWANTED, name='some')"
    )
    write_jsonl(Path("a.jsonl"), documents(6_000, 1))
    write_jsonl(Path("b.jsonl"), documents(2_000, 2))
    bucket.put("a.jsonl", "b.jsonl")
    inputs = [{"path": f"{bucket.url}/a.jsonl", "weight": 1}, {"path": f"{bucket.url}/b.jsonl", "weight": 1}]
    keys = {"input": inputs, "mix": {"tokens": "2M"}, "plugins": ["checks.py"], "steps": ["some"], "unit_size": "200KB"}
    recipe = home / "recipe.yaml"
    recipe.write_text(json.dumps(keys | SELECTING | {"tokenizer": "tokenizer", "processor": "pt", "output": "x"}))
    subprocess.run([*WHEEL, "run", recipe, "--output", "expected"], check=True)

    def hide_home(method, path):
        """From the moment that its files are sent until the output is whole."""
        if method == "PUT" and "/.work/sent/" in path:
            home.rename("hidden")
        elif method == "PUT" and path.endswith("/manifest.json") and not home.exists():
            Path("hidden").rename(home)

    def is_under_way():
        return any(method == "PUT" and "/seals/encode/" in path for method, path, _ in list(bucket.proxy.requests))

    bucket.proxy.spoil = hide_home
    shown = submit_and_kill(cluster, [recipe, f"--output={bucket.url}/out", "--workers=3"], is_under_way, {})
    assert bucket.files("out") == files(Path("expected"))
    assert (
        json.loads(Path("expected/manifest.json").read_text())["records"]["reasons"]["dropped"]["near_duplicate"] > 500
    )
    assert "encode: 0 of 3 workers done" in shown and "deal: 3 of 3 workers done" in shown and s3.SECRET not in shown
