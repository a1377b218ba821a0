"""The jobs of post-training: each output reaches its trainer, and says what transformers would."""

import json
import shutil
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import trl
from conftest import ROOT, SAMPLES, SMOLLM, command, read_jsonl
from test_trainers import SMALL, prepared, step
from transformers import AutoTokenizer, LlamaForSequenceClassification, LlamaForTokenClassification

SCORED = {"from": "completions", "text": "response", "score": "overall_score", "pairs": "all"}
ORIGIN = ["$input", "$file", "$line"]


def ids_of(tokenizer, messages, **keys):
    return tokenizer.apply_chat_template(messages, return_dict=False, **keys)


@pytest.mark.parametrize("name", ["sft_mixture", "dpo_scores", "kto"])
def test_a_bundled_job_takes_a_step(work, name):
    shutil.copytree(ROOT / "recipes", "recipes", ignore=shutil.ignore_patterns("out"))
    step(prepared(json.loads(command("run", f"recipes/{name}.yaml", "--json").stdout)))


@pytest.mark.parametrize("target", ["trl", "classic"])
@pytest.mark.parametrize("pack", [None, "best_fit"])
def test_rows_with_kept_fields_train(work, target, pack):
    output = {"target": target, "keep": ["instruction", *ORIGIN]}
    result = work.run("belle.jsonl", "sft", SMALL, output=output, max_length=400, pack=pack, split=2)
    kept = datasets.load_dataset(result["output"], split="train").features["$line"]
    assert kept == (datasets.List(datasets.Value("int64")) if pack else datasets.Value("int64"))
    step(prepared(result))


def test_a_reward_model_takes_a_step_on_scored_replies(work):
    result = work.run("jobs/scored.jsonl", {"rm": SCORED}, SMALL, output={"keep": ["id", "score_chosen"]})
    step(prepared(result, LlamaForSequenceClassification, num_labels=1))


def test_a_reward_function_gets_every_field(work):
    records = [{"question": f"{n} + 1?", "answer": n + 1, "tests": [{"in": [n]}], "level": n} for n in range(8)]
    trainer, seen = prepared(work.run(records, {"ppo": {"keep": "all"}}, SMALL, output={"keep": "$line"})), []

    def reward(completions, tests, level, **more):
        seen.extend(zip(tests, level, more["$line"], strict=True))
        return [float(len(str(each)) % 7) for each in completions]

    trainer.reward_funcs = [reward]
    step(trainer)
    assert seen and all(tests == [{"in": [level]}] and line == level + 1 for tests, level, line in seen)


@pytest.mark.parametrize("name", [SMOLLM, SMALL, "openai-community/gpt2"])
def test_steps_are_labelled_where_they_end(work, name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    for row, record in zip(
        work.rows("jobs/steps.jsonl", "prm", name), read_jsonl(SAMPLES / "jobs/steps.jsonl"), strict=True
    ):
        texts = [record["prompt"]] + [text for each in record["completions"] for text in (each, "\n")]
        pieces = tokenizer(texts, add_special_tokens=False)["input_ids"]
        assert row["input_ids"] == [tokenizer.bos_token_id, *(token for piece in pieces for token in piece)]
        ends = {sum(map(len, pieces[: 3 + 2 * at])): int(label) for at, label in enumerate(record["labels"])}
        assert {at: label for at, label in enumerate(row["labels"]) if label != -100} == ends


def test_a_process_reward_model_takes_a_step(work):
    result = work.run("jobs/steps.jsonl", "prm", SMALL, output={"keep": ORIGIN})
    step(prepared(result, LlamaForTokenClassification, num_labels=2))


@pytest.mark.parametrize("end", ["first", "last"])
def test_whole_rounds_have_the_ids_of_the_shorter_conversation(work, end):
    tokenizer, system = AutoTokenizer.from_pretrained(SMOLLM), [{"role": "system", "content": "Be brief."}]
    turns = [{"role": ("user", "assistant")[n % 2], "content": f"第{n}句 " * (1 + n % 5)} for n in range(400)]
    (row,) = work.rows([{"messages": system + turns}], "sft", max_length=900, overflow="turns", turns={"keep": end})
    shorter = [ids_of(tokenizer, system + (turns[:n] if end == "first" else turns[-n:])) for n in range(2, 100, 2)]
    assert len(shorter[-1]) > 900 and row["input_ids"] == [ids for ids in shorter if len(ids) <= 900][-1]


def test_llama_3_1_takes_calls_one_at_a_time(work):
    template = Path(trl.__file__).parent / "chat_templates" / "llama3_1.jinja"
    calls = [{"type": "function", "function": {"name": "tide", "arguments": {"port": port}}} for port in "AB"]
    results = [{"role": "tool", "content": time} for time in ("at dawn", "at noon")]
    asked, answered = {"role": "user", "content": "High tides?"}, {"role": "assistant", "content": "Dawn and noon."}
    record = {"messages": [asked, {"role": "assistant", "content": "", "tool_calls": calls}, *results, answered]}
    keys = {"path": SMOLLM, "chat_template": template}
    assert "parallel_calls: sequential" in command("run", work.recipe([record], "sft", keys), check=False).stderr

    (row,) = work.rows([record], {"sft": {"parallel_calls": "sequential"}}, keys)
    single = [{"role": "assistant", "content": "", "tool_calls": [call]} for call in calls]
    expected = [asked, single[0], results[0], single[1], results[1], answered]
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM)
    assert row["input_ids"] == ids_of(tokenizer, expected, chat_template=template.read_text())


def test_verls_parquet_comes_out_as_it_went_in(work):
    tasks = read_jsonl(SAMPLES / "jobs/agent_tasks.jsonl")
    for task in tasks:
        task["prompt"] = [{"content": each["content"], "role": each["role"]} for each in task["prompt"]]
    pq.write_table(pa.Table.from_pylist(tasks), "tasks.parquet")
    result = work.run(str(Path("tasks.parquet").resolve()), "ppo", SMALL, output={"target": "verl"})
    assert pq.read_table(f"{result['output']}/data").equals(pq.read_table("tasks.parquet"))
