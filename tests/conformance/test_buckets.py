"""Inputs and outputs in a real S3 server. What is expected is always what a run on disk has written."""

import gzip
import itertools
import json
import os
import random
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import datasets
import pyarrow.feather
import pyarrow.parquet
import pytest
import recipe_rs
import s3
from conftest import BUILD, ROOT, SAMPLES, SELECTING, command, documents, files, write_jsonl

SMALL = SAMPLES / "tokenizer"
FORMATS = ["parquet", "arrow", "jsonl", "jsonl.gz", "jsonl.zst", "megatron", "hdf5"]


def recipe_of(name="recipe.yaml", **keys):
    Path(name).write_text(json.dumps({"tokenizer": SMALL, "processor": "pt", "output": "out"} | keys, default=str))
    return name


def selecting(**keys):
    """Two inputs with copies, for every round of selecting."""
    write_jsonl(Path("a.jsonl"), documents(900, 1))
    write_jsonl(Path("b.jsonl"), documents(300, 2))
    write_jsonl(Path("test.jsonl"), documents(900, 1)[:20])
    inputs = [{"path": "a.jsonl", "weight": 2, "sample": 600}, {"path": "b.jsonl", "weight": 1}]
    return recipe_of(**{"input": inputs, "decontaminate": "test.jsonl", "unit_size": "60KB"} | SELECTING | keys)


def on_disk(recipe, *flags):
    command("run", recipe, "--output=expected", "--overwrite", *flags)
    return files(Path("expected"))


def data_of(output):
    """Without the files that name the inputs."""
    manifest = json.loads(output[Path("manifest.json")])
    hashes = [file["hash"] for each in manifest["fingerprints"]["inputs"] for file in each["files"]]
    return hashes, manifest["records"], {name: data for name, data in output.items() if name.parts[0] == "data"}


def start(recipe, bucket, *flags):
    arguments = [BUILD / "recipe", "run", recipe, f"--output={bucket.url}/out", *flags]
    return subprocess.Popen(arguments, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_has_the_bytes_of_a_run_on_disk(bucket, format):
    output = {"path": "out", "format": format}
    for recipe in [selecting(output=output), recipe_of("plain.yaml", input="a.jsonl", unit_size="60KB", output=output)]:
        command("run", recipe, f"--output={bucket.url}/out", "--overwrite")
        assert bucket.files("out") == on_disk(recipe)
        ours, expected = (
            command("inspect", at, "--verify", "--json").stdout for at in [f"{bucket.url}/out", "expected"]
        )
        assert ours == expected


def test_large_files_go_by_ranges_and_parts(bucket):
    write_jsonl(Path("in.jsonl"), documents(40_000, 3, words=100))
    bucket.put("in.jsonl")
    size = Path("in.jsonl").stat().st_size
    for keys in [{}, {"dedup": "exact"}, {"dedup": "near", "shuffle": True}]:
        recipe = recipe_of(input=f"{bucket.url}/in.jsonl", output={"path": "out", "format": "megatron"}, **keys)
        bucket.proxy.requests.clear()
        command("run", recipe, f"--output={bucket.url}/out", "--overwrite")
        requests = list(bucket.proxy.requests)
        assert size <= sum(count for _, path, count in requests if "in.jsonl" in path) < 1.05 * size
        assert len(requests) < 400 and any("partNumber=3" in path for _, path, _ in requests)
        assert max(count for *_, count in requests) == 8 << 20
        assert data_of(bucket.files("out")) == data_of(on_disk(recipe, "--input=in.jsonl"))

    recipe = recipe_of(input=f"{bucket.url}/in.jsonl", output={"path": "out", "keep": ["$line"]}, unit_size="8MB")
    bucket.proxy.requests.clear()
    command("run", recipe, "--stage=plan")
    assert sum(count for *_, count in bucket.proxy.requests) < 2 << 20


def test_each_kind_of_input_is_read_as_from_disk(bucket):
    rows = documents(6_000, 4)
    table, folder = pyarrow.Table.from_pylist(rows), Path("kinds")
    folder.mkdir()
    lines = write_jsonl(folder / "语料 100%+#1.jsonl", rows).read_bytes()
    (folder / "packed.jsonl.gz").write_bytes(gzip.compress(lines))
    (folder / "empty.jsonl").touch()
    (folder / "wide.jsonl").write_bytes(lines.decode().encode("utf-16"))
    pyarrow.parquet.write_table(table, folder / "groups.parquet", row_group_size=500)
    pyarrow.feather.write_feather(table, folder / "batches.feather", chunksize=500)
    table.to_pandas().to_csv(folder / "table.csv", index=False)
    table.to_pandas().to_excel(folder / "book.xlsx", index=False)
    datasets.DatasetDict(train=datasets.Dataset(table), test=datasets.Dataset(table[:9])).save_to_disk("saved")
    bucket.put("kinds", "saved")
    for path in ["kinds", "kinds/", "kinds/*.jsonl*", "k*/**/*.parquet", "kinds/语料 100%+#1.jsonl", "saved"]:
        recipe = recipe_of(input=path, unit_size="300KB")
        command("run", recipe, f"--input={bucket.url}/{path}", "--overwrite")
        assert data_of(files(Path("out"))) == data_of(on_disk(recipe)), path


def test_over_a_thousand_objects_are_listed_in_the_order_of_a_folder(bucket):
    for number, row in enumerate(documents(1_100, 5)):
        path = Path("many", ["a", "a-b", "a.b"][number % 3], f"{number}.jsonl")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_jsonl(path, [row])
    write_jsonl(Path("many/.hidden.jsonl"), [{"text": "not read"}])
    write_jsonl(Path("test.jsonl"), documents(1_100, 5)[:20])
    command("run", recipe_of(input="test.jsonl", output="many/earlier"))
    bucket.put("many", "test.jsonl")
    recipe = recipe_of(input="many", decontaminate="test.jsonl")
    there = [f"--input={bucket.url}/many", f"--set=decontaminate={bucket.url}/test.jsonl"]
    for status in ["written", "up_to_date"]:
        bucket.proxy.requests.clear()
        result = json.loads(command("run", recipe, *there, f"--output={bucket.url}/many/out", "--json").stdout)
        assert (result["status"], result["records"]["read"]) == (status, 1_100)
    assert len(bucket.proxy.requests) < 50, "an output that is up to date is known without reading it or its inputs"
    assert result["records"]["reasons"]["dropped"]["contaminated"] >= 20
    assert data_of(bucket.files("many/out")) == data_of(on_disk(recipe))


def is_killed(bucket, fatal, recipe, *flags):
    """Kills a run when it makes the change with that number, if it gets so far."""
    changes = itertools.count()

    def kill(method, path):
        if method in ("PUT", "POST") and next(changes) >= fatal:
            run.kill()
            return "drop"

    bucket.proxy.spoil = kill
    run = start(recipe, bucket, *flags)
    run.wait()
    bucket.proxy.spoil = lambda *_: None
    return run.returncode != 0


def test_a_kill_at_any_request_leaves_one_output_whole_or_none_and_is_resumed(bucket):
    write_jsonl(Path("in.jsonl"), documents(200, 6))
    recipe = recipe_of(input="in.jsonl", shuffle=True, unit_size="40KB")
    old, new = on_disk(recipe, "--set=seed=1", "--set=split=0.3"), on_disk(recipe)
    seen = set()
    for fatal in itertools.count():
        command("run", recipe, f"--output={bucket.url}/out", "--overwrite", "--set=seed=1", "--set=split=0.3")
        bucket.client.pipe(f"{bucket.name}/out/notes.txt", b"mine")
        if not is_killed(bucket, fatal, recipe, "--overwrite", "--threads=1"):
            break
        left = {name: data for name, data in bucket.files("out").items() if name.parts[0] not in (".work", "notes.txt")}
        seen.add("old" if left == old else "new" if left == new else "neither")
        if left not in (old, new):
            assert Path("manifest.json") not in left
            # Any run settles what a kill has left, even one that is then refused.
            assert command("run", recipe, f"--output={bucket.url}/out", "--set=seed=9", check=False).returncode == 1
            assert bucket.files("out") == new | {Path("notes.txt"): b"mine"}
        result = json.loads(command("run", recipe, f"--output={bucket.url}/out", "--overwrite", "--json").stdout)
        seen.add("resumed" if result["tasks_skipped"] else "afresh")
        assert bucket.files("out") == new | {Path("notes.txt"): b"mine"}
    assert fatal > 30 and seen == {"old", "new", "neither", "resumed", "afresh"}


def test_errors_stalls_and_cut_replies_change_no_byte(bucket, monkeypatch):
    write_jsonl(Path("large.jsonl"), documents(12_000, 7, words=100))
    large = recipe_of("large.yaml", input=f"{bucket.url}/large.jsonl", output={"path": "out", "format": "megatron"})
    bucket.put("large.jsonl")
    expected = {recipe: on_disk(recipe) for recipe in [selecting(), large]}
    monkeypatch.setenv("AWS_TIMEOUT", "2s")
    dice, spoiled, tried = random.Random(0), [], set()

    def spoil(method, path):
        # The first of each request about the large files meets a fault for sure.
        is_sure = ("large" in path or "upload" in path) and (method, path) not in tried
        tried.add((method, path))
        if is_sure or dice.random() < 0.08:
            spoiled.append(dice.choices(["503", "cut", "lose", "drop", "stall"], [5, 5, 5, 5, 1])[0])
            return spoiled[-1]

    bucket.proxy.spoil = spoil
    for recipe, output in expected.items():
        command("run", recipe, f"--output={bucket.url}/out", "--overwrite")
        command("inspect", f"{bucket.url}/out", "--verify")
        assert bucket.files("out") == output
    assert set(spoiled) == {"503", "cut", "lose", "drop", "stall"}


def test_a_server_need_not_take_conditional_writes(bucket):
    recipe, bucket.proxy.refuses_conditional_writes = selecting(), True
    command("run", recipe, f"--output={bucket.url}/out", "--threads=1")
    assert bucket.files("out") == on_disk(recipe)
    assert len({path for method, path, _ in bucket.proxy.requests if method == "REFUSED"}) == 1


def test_an_object_that_changes_during_the_run_is_an_error(bucket):
    text = write_jsonl(Path("in.jsonl"), documents(3_000, 8, words=100)).read_bytes()
    bucket.put("in.jsonl")

    def replace(method, path):
        if path.endswith("claim.json") and method == "PUT":
            bucket.client.pipe(f"{bucket.name}/in.jsonl", text.replace(b"1", b"2"))

    bucket.proxy.spoil = replace
    recipe = recipe_of(input=f"{bucket.url}/in.jsonl", output=f"{bucket.url}/out")
    error = command("run", recipe, check=False).stderr
    assert "in.jsonl" in error and "changed during the run" in error and not bucket.files("out")
    command("run", recipe)
    bucket.proxy.spoil = lambda *_: None
    bucket.put("in.jsonl")
    assert "in.jsonl changed" in command("run", recipe, check=False).stderr


def test_a_run_that_fails_does_not_pass_off_the_old_output_as_its_own(bucket):
    write_jsonl(Path("in.jsonl"), [{"text": "kept"}])
    recipe = recipe_of(input="in.jsonl", output=f"{bucket.url}/out", steps=[{"filter": {"when": "text == 'kept'"}}])
    command("run", recipe)
    old = bucket.files("out")
    write_jsonl(Path("in.jsonl"), [{"text": "lost"}])
    assert "no row was kept" in command("run", recipe, "--overwrite", check=False).stderr
    assert bucket.files("out") == old


def test_no_manifest_is_written_for_files_that_went_while_they_were_published(bucket):
    def remove_work(method, path):
        if method == "PUT" and "/out/data/" in path and (work := bucket.client.find(f"{bucket.name}/out/.work")):
            bucket.client.rm(work)

    bucket.proxy.spoil = remove_work
    recipe = recipe_of(input=SAMPLES / "documents.jsonl", output=f"{bucket.url}/out")
    assert "cannot copy" in command("run", recipe, check=False).stderr
    assert Path("manifest.json") not in bucket.files("out")


def test_what_was_sent_waits_for_its_workers_while_another_run_comes_and_goes(bucket):
    recipe, there = selecting(), f"--output={bucket.url}/out"
    sent = command("submit", "files", recipe, there, "--set=seed=7").stdout.strip()
    command("run", recipe, there)
    command("run", sent, "--overwrite")
    assert bucket.files("out") == on_disk(recipe, "--set=seed=7")
    assert "is over" in command("run", sent, "--stage=write", "--worker=5/6").stdout


def test_workers_need_no_lock_and_take_over_what_one_has_left(bucket):
    recipe = selecting(output={"path": "out", "keep": ["$line"]}, dedup={"near": {"save_index": True}})
    expected, stages = on_disk(recipe), command("submit", "stages", recipe, f"--output={bucket.url}/out").stdout.split()
    assert len(stages) == 20
    for stage in stages:
        # The third of three is lost, and two more, who divide the tasks otherwise, race each other for all of them.
        for workers in [["0/3", "1/3"], ["0/1", "0/1"]]:
            runs = [start(recipe, bucket, f"--stage={stage}", f"--worker={worker}") for worker in workers]
            assert [run.wait() for run in runs] == [0, 0], stage
    assert bucket.files("out") == expected
    bucket.client.rm(f"{bucket.name}/out", recursive=True)
    assert 0 in [run.wait() for run in [start(recipe, bucket) for _ in range(3)]]
    command("run", recipe, f"--output={bucket.url}/out")
    assert bucket.files("out") == expected


def test_damage_is_found_and_what_is_not_ours_is_left(bucket):
    recipe, there = selecting(), f"--output={bucket.url}/out"
    bucket.client.pipe(f"{bucket.name}/out/notes.txt", b"mine")
    assert "which no finished run wrote" in command("run", recipe, there, "--overwrite", check=False).stderr
    bucket.client.rm(f"{bucket.name}/out/notes.txt")
    command("run", recipe, there, "--stage=encode")
    assert "`seed` changed" in command("run", recipe, there, "--set=seed=5", check=False).stderr
    bucket.client.rm(next(name for name in bucket.client.find(f"{bucket.name}/out") if name.endswith("/rows")))
    command("run", recipe, there)
    assert bucket.files("out") == on_disk(recipe)

    shard = bucket.client.find(f"{bucket.name}/out/data")[0]
    bucket.client.pipe(shard, bytes(bucket.client.size(shard)))
    for arguments in [
        ["inspect", f"{bucket.url}/out", "--verify"],
        ["fetch", f"{bucket.url}/out", "copy"],
        ["run", recipe, there],
    ]:
        assert "does not match its hash" in command(*arguments, check=False).stderr


def test_dedup_is_against_an_index_in_a_bucket(bucket):
    write_jsonl(Path("first.jsonl"), documents(600, 9)[:400])
    write_jsonl(Path("next.jsonl"), documents(600, 9)[200:])
    first = recipe_of("first.yaml", input="first.jsonl", dedup={"near": {"save_index": True}}, unit_size="30KB")
    outputs = []
    for place in [f"{bucket.url}/first", "first"]:
        command("run", first, f"--output={place}")
        outputs.append(
            data_of(on_disk(recipe_of(input="next.jsonl", dedup={"near": {"against": place}}, unit_size="30KB")))
        )
    assert outputs[0] == outputs[1] and outputs[0][1]["dropped"] >= 200


@pytest.mark.parametrize("format", FORMATS)
def test_the_printed_lines_load_the_rows(bucket, format):
    write_jsonl(Path("in.jsonl"), documents(200, 10))
    recipe = recipe_of(
        input="in.jsonl", split={"validation": 0.2}, unit_size="30KB", output={"format": format, "path": "x"}
    )
    rows = []
    for place in [f"{bucket.url}/it's out", "expected"]:
        lines = json.loads(command("run", recipe, f"--output={place}", "--json").stdout)["load"]
        if lines.startswith("# first: recipe "):
            command(*shlex.split(lines.splitlines()[0])[3:])
        shown = (
            "[open(name + '.bin', 'rb').read() for name in data_path[1::2]]" if format == "megatron" else "list(data)"
        )
        script = f"{lines.split('from tr')[0]}\nprint({shown})"
        rows.append(
            subprocess.run(
                [sys.executable, "-c", script],
                stdout=subprocess.PIPE,
                check=True,
                env=os.environ | {"HF_DATASETS_CACHE": "cache"},
            ).stdout
        )
    assert rows[0] == rows[1] and len(rows[0]) > 10_000


@pytest.mark.parametrize("format", ["parquet", "jsonl", "arrow"])
def test_the_same_lines_load_the_new_rows_once_an_output_is_replaced(bucket, format, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", Path("cache").absolute())
    write_jsonl(Path("in.jsonl"), documents(8, 13))
    for name in ["plain", "odd[1]::x"]:
        recipe = recipe_of(input="in.jsonl", output={"path": f"{bucket.url}/{name}", "format": format})
        lines = json.loads(command("run", recipe, "--json").stdout)["load"].split("import torch")[0]
        for limit in [8, 6]:
            command("run", recipe, f"--limit={limit}", "--overwrite")
            if lines.startswith("# first: recipe "):
                shutil.rmtree(shlex.split(lines.splitlines()[0])[-1], ignore_errors=True)
                command(*shlex.split(lines.splitlines()[0])[3:])
            exec(lines, names := {})  # noqa: S102
            assert len(names["data"]) == limit


def test_python_writes_to_a_bucket_and_opens_it(bucket):
    keys = {
        "input": documents(300, 11),
        "tokenizer": SMALL,
        "processor": "pt",
        "steps": [lambda row: "1" in row["text"]],
    }
    expected = recipe_rs.run(**keys, output="expected")
    out = recipe_rs.run(**keys, output=f"{bucket.url}/out")
    assert recipe_rs.run(**keys, output=out.place).was_reused and out._repr_html_() == expected._repr_html_()
    assert recipe_rs.open(f"{bucket.url}/out").dataset().to_list() == expected.dataset().to_list()


def test_keys_come_from_a_profile_and_are_shown_nowhere(bucket, monkeypatch):
    recipe, there = selecting(), f"--output={bucket.url}/out"
    shown = (
        command("submit", "slurm", recipe, there, "--dry-run").stdout + command("submit", "files", recipe, there).stdout
    )
    shown += command("run", recipe, there, "--stage=encode").stdout + str(bucket.files("out"))
    shown += command("run", recipe, there).stdout + str(bucket.files("out"))
    refused = command(
        "run", recipe_of("keys.yaml", input=f"s3://{s3.KEY}:{s3.SECRET}@{bucket.name}/a.jsonl"), check=False
    )
    assert "no keys" in refused.stderr
    for name, value, cause in [
        ("AWS_SECRET_ACCESS_KEY", "a-wrong-secret", "SignatureDoesNotMatch"),
        ("AWS_SESSION_TOKEN", "a-wrong-token", "Token"),
    ]:
        with monkeypatch.context() as wrong:
            wrong.setenv(name, value)
            error = command("run", recipe, f"--input={bucket.url}/a.jsonl", check=False).stderr
        assert cause in error and value not in error
        shown += error
    assert s3.KEY not in shown + refused.stderr and s3.SECRET not in shown + refused.stderr

    # Should the profile be missed, the search for the machine's role ends at the proxy.
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", os.environ["AWS_ENDPOINT_URL"])
    Path("credentials").write_text(f"[team]\naws_access_key_id = {s3.KEY}\naws_secret_access_key = {s3.SECRET}\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "credentials")
    monkeypatch.setenv("AWS_PROFILE", "team")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    command("inspect", f"{bucket.url}/out", "--verify")


def test_a_wrong_address_is_named(bucket):
    for path, cause in [
        (f"{bucket.url}/nothing", "no object at or below"),
        (f"{bucket.url}/*.csv", "no data file matches"),
        (f"{bucket.url}-not/a.jsonl", "no such bucket"),
    ]:
        assert cause in command("run", recipe_of(input=path), check=False).stderr
    assert "no such bucket" in command("run", selecting(), f"--output={bucket.url}-not/out", check=False).stderr


def test_slurm_sends_the_recipe_and_its_files(bucket):
    Path("home").mkdir()
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        Path("home", name).write_bytes((SMALL / name).read_bytes())
    Path("home/words.txt").write_text("77\n")
    Path("home/libfim.so").write_bytes((BUILD / "libfim.so").read_bytes())
    write_jsonl(Path("in.jsonl"), documents(400, 12))
    bucket.put("in.jsonl")
    keys = {"tokenizer": ".", "plugins": ["fim"], "processor": "fim", "steps": [{"blocklist": {"words": "words.txt"}}]}
    recipe = recipe_of("home/recipe.yaml", input=f"{bucket.url}/in.jsonl", unit_size="30KB", **keys, **SELECTING)
    expected = on_disk(recipe)
    script = command("submit", "slurm", recipe, f"--output={bucket.url}/out", "--workers=3", "--dry-run").stdout
    assert not bucket.files("out")
    # Stands in for sbatch: runs the array's tasks one by one, once the recipe's folder is gone.
    sbatch = """sbatch() { rm -rf home; for a; do case $a in --array=0-*) n=${a#*0-};; --wrap=*) w=${a#*=};; esac; done
        for i in $(seq 0 $n); do (cd / && SLURM_ARRAY_TASK_ID=$i sh -c "$w") >&2 || exit 1; done; echo 1; }\n"""
    subprocess.run(["sh", "-c", sbatch + script], check=True)
    assert bucket.files("out") == expected


def test_the_manuals_commands_work(bucket):
    commands = (ROOT / "docs/buckets.md").read_text().split("```bash\n")[1].split("```")[0]
    Path("recipes").symlink_to(ROOT / "recipes")
    bucket.client.put(str(SAMPLES / "belle.jsonl"), f"{bucket.name}/belle.jsonl")
    for line in commands.replace("s3://corpora", bucket.url).splitlines():
        command(*line.split()[1:])
    assert files(Path("out/sft")) == bucket.files("sft")
    assert "holds something else" in command("fetch", f"{bucket.url}/sft", "out", check=False).stderr
