"""Steps and processors that are written in Python."""

import json
import os
import random
import signal
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import recipe_rs as recipe
from conftest import SAMPLES, command, files, sums, wait_for

TOKENIZER = SAMPLES / "tokenizer"
SFT = {"tokenizer": TOKENIZER, "processor": "sft"}
WHEEL = [sys.executable, "-m", "recipe_rs"]
CHECKS = """
import recipe_rs as recipe

@recipe.step
def at_least(record, n=0):
    return record["n"] >= n

@recipe.processor
class Doubled:
    columns = {"twice": "int"}

    def process(self, record, host):
        return {"twice": 2 * record["n"]}
"""


def is_right(record):
    return record["messages"][1]["content"] == str(2 * record["n"])


def test_a_step_keeps_drops_and_replaces(work):
    def signed(record):
        if record["n"] == 1:
            raise recipe.Drop("too_easy")
        record["messages"][1]["content"] += "。"
        return record | {"half": record["n"] / 2}

    out = recipe.run(input=sums(300), **SFT, steps=[is_right, signed], output={"keep": ["half"]})
    expected = [signed(record) for record in sums(300)[2:] if is_right(record)]
    assert out.dataset().to_list() == work.rows(expected, "sft", TOKENIZER, output={"keep": ["half"]})
    assert out.records["reasons"]["dropped"] == {"is_right": 100, "too_easy": 1}


@pytest.mark.parametrize("in_process", [False, True])
def test_batches_reach_every_worker_and_come_back_in_order(in_process):
    @recipe.step(batch_size=50, in_process=in_process)
    def tagged(records):
        return [record | {"size": len(records), "process": os.getpid()} for record in records]

    rows = recipe.run(input=sums(20_000), **SFT, steps=tagged, threads=3, output={"keep": ["n", "size", "process"]})
    rows = rows.dataset().to_dict()
    assert rows["n"] == list(range(20_000)) and max(rows["size"]) == 50
    assert set(rows["process"]) == {os.getpid()} if in_process else len(set(rows["process"])) > 1


def test_a_processor_has_the_host_of_the_built_in_ones(work):
    @recipe.processor
    class Chats:
        columns = {"input_ids": "sample"}

        def process(self, record, host):
            assert host.token_text(host.token_id("<|im_end|>")) == "<|im_end|>"
            host.note("seen")
            return {"input_ids": host.encode_chat(record["messages"])}

    keys = {"max_length": 128, "pack": "best_fit"}
    out = recipe.run(input=sums(200), tokenizer=TOKENIZER, processor=Chats, **keys)
    assert out.dataset().to_list() == work.rows(sums(200), "sft", TOKENIZER, **keys)
    assert out.manifest["notes"]["seen"] == 200


def test_no_stale_result_is_reused(work):
    limits = {"most": 5}

    def within(record):
        return record["n"] < limits["most"]

    def listed(record):
        return record["n"] < int(Path("most.txt").read_text())

    def run(step):
        out = recipe.run(input=sums(10), **SFT, steps=[step], output=step.__name__)
        return out.was_reused, out.records["kept"]

    assert [run(within), run(within)] == [(False, 5), (True, 5)]
    limits["most"] = 6
    assert run(within) == (False, 6)
    within.__code__ = (lambda record: record["n"] <= limits["most"]).__code__
    assert run(within) == (False, 7)
    for most in (3, 3, 4):
        Path("most.txt").write_text(str(most))
        assert run(listed) == (False, most)
    vouched = recipe.step(listed, version="1")
    assert [run(vouched), run(vouched)] == [(False, 4), (True, 4)]


def test_steps_with_state_or_threads_act_as_in_plain_python():
    seen, dice, pool = set(), random.Random(0), ThreadPoolExecutor(1)
    pool.submit(int).result()

    def is_new(record):
        return record["n"] % 500 not in seen and not seen.add(record["n"] % 500)

    def kept(step):
        return list(recipe.run(input=sums(5000), **SFT, steps=step, output={"keep": ["n"]}).dataset()["n"])

    assert kept(is_new) == list(range(500))
    expected = random.Random(0)
    assert kept(lambda _: dice.random() < 0.5) == [n for n in range(5000) if expected.random() < 0.5]
    assert kept(lambda record: pool.submit(lambda: record["n"] < 3).result()) == [0, 1, 2]
    assert kept(lambda record: record | {"score": float("nan")}) == list(range(5000))


def test_an_edit_to_what_a_plugin_imports_is_seen(work):
    Path("plugin.py").write_text(
        "import recipe_rs, limits\nfew = recipe_rs.step(lambda r: r['n'] < limits.MOST, name='few')"
    )
    for most in (3, 12):
        Path("limits.py").write_text(f"MOST = {most}")
        assert recipe.run(input=sums(20), **SFT, plugins="plugin.py", steps="few").records["kept"] == most


def test_an_exception_keeps_its_traceback_and_names_the_record():
    def divided(record):
        return 1 / (record["n"] - 41) != 0

    with pytest.raises(recipe.FunctionError, match="<list>:42") as caught:
        recipe.run(input=sums(100), **SFT, steps=[divided], on_error="skip")
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert traceback.extract_tb(caught.value.__cause__.__traceback__)[-1].line == 'return 1 / (record["n"] - 41) != 0'
    with pytest.raises(recipe.FunctionError, match="True, False or a dict"):
        recipe.run(input=sums(1), **SFT, steps=[lambda record: None])

    def drops_all(records):
        raise recipe.Drop("one_is_bad")

    with pytest.raises(recipe.FunctionError, match="for a whole batch"):
        recipe.run(input=sums(5), **SFT, steps=recipe.step(drops_all, batch_size=5))
    with pytest.raises(recipe.FunctionError, match="ended without an answer"):
        recipe.run(input=sums(1), **SFT, steps=[lambda record: os._exit(1)])


def test_ctrl_c_ends_a_run_that_is_stuck_and_it_resumes(work):
    script = f"""
import os, sys, time, recipe_rs as recipe

@recipe.step(version="1")
def stuck(record):
    if record["n"] == 0:
        print("at the start")
    while record["n"] > 2500 and not os.path.exists("go"):
        open("stuck", "w").close()
        time.sleep(600)
    return True

records = ({{"text": "word", "n": n}} for n in range(3000))
try:
    recipe.run(input=records, processor="text", steps=[stuck], output=sys.argv[1], unit_size="10KB", threads=1)
except KeyboardInterrupt:
    sys.exit({signal.SIGINT.value})
"""
    run = subprocess.Popen([sys.executable, "-c", script, "out"])
    wait_for(Path("stuck").exists)
    run.send_signal(signal.SIGINT)
    assert run.wait(timeout=60) == signal.SIGINT
    Path("go").touch()
    assert subprocess.check_output([sys.executable, "-c", script, "out"]) == b""
    assert subprocess.check_output([sys.executable, "-c", script, "expected"]) == b"at the start\n"
    assert files(Path("out")) == files(Path("expected"))


def test_a_recipe_names_a_python_file(work):
    Path("checks.py").write_text(CHECKS)
    file = work.recipe(sums(9), "Doubled", TOKENIZER, plugins=["checks.py"], steps=[{"at_least": {"n": 7}}])
    assert "pip install recipe-rs" in command("run", file, check=False).stderr
    result = json.loads(subprocess.check_output([*WHEEL, "run", file, "--json"]))
    assert list(recipe.open(result["output"]).dataset()["twice"]) == [14, 16]
    assert recipe.run(file).was_reused
    Path("checks.py").write_text(CHECKS.replace("2 *", "3 *"))
    assert list(recipe.run(file).dataset()["twice"]) == [21, 24]
    assert b"at_least" in subprocess.check_output([*WHEEL, "list", file])

    # Stands in for Slurm, and runs an array's tasks one by one.
    slurm = """scontrol() { :; }
sbatch() { for a; do case $a in --array=0-*) n=${a#*0-};; --wrap=*) w=${a#*=};; esac; done
  for i in $(seq 0 $n); do SLURM_ARRAY_TASK_ID=$i sh -c "$w" >&2 || exit 1; done; echo 1; }
"""
    script = subprocess.check_output([*WHEEL, "submit", "slurm", file, "--output=far", "--workers=2", "--dry-run"])
    subprocess.run(["sh", "-c", slurm + script.decode()], check=True)
    assert files(Path("far")) == files(Path(result["output"]))
