"""What a record says beside its messages reaches real templates and trainers."""

from pathlib import Path

import datasets
import pytest
import torch
import trl
from conftest import SAMPLES, command
from test_trainers import prepared, step
from transformers import AutoTokenizer

SMALL = SAMPLES / "tokenizer"
TEMPLATES = Path(trl.__file__).parent / "chat_templates"


def chat(*turns):
    return [{"role": role, "content": content} for role, content in turns]


def with_template(name):
    return {"path": SMALL, "chat_template": TEMPLATES / f"{name}.jinja"}


def rendered(name, messages, **keys):
    template = (TEMPLATES / f"{name}.jinja").read_text()
    return AutoTokenizer.from_pretrained(SMALL).apply_chat_template(
        messages, chat_template=template, tokenize=False, **keys
    )


def decoded(rows):
    return [AutoTokenizer.from_pretrained(SMALL).decode(row["input_ids"]) for row in rows]


def test_a_records_own_template_arguments_apply_to_it_alone(work):
    question = chat(("user", "A prime?"))
    off = {"enable_thinking": False}
    records = [{"prompt": question, "chat_template_kwargs": off}, {"prompt": question, **off}, {"prompt": question}]
    expected = [rendered("qwen3", question, add_generation_prompt=True, **keys) for keys in (off, off, {})]
    assert [row["query"] for row in work.rows(records, "ppo", with_template("qwen3"))] == expected
    assert expected[0] != expected[2]

    messages, keys = [*question, *chat(("assistant", "Seven."))], {**off, "custom_instructions": "One word."}
    (text,) = decoded(
        work.rows([{"messages": messages, "chat_template_kwargs": keys}], "sft", with_template("smollm3"))
    )
    assert text.partition("Reasoning Mode")[2] == rendered("smollm3", messages, **keys).partition("Reasoning Mode")[2]
    assert "/no_think" in text


def test_a_begun_reply_is_continued_as_transformers_does(work):
    messages = chat(("user", "6 x 7?"), ("assistant", "Step by step:"))
    (row,) = work.rows([{"prompt": messages}], {"ppo": {"prefill": True}}, with_template("qwen2_5"))
    assert row["query"] == rendered("qwen2_5", messages, continue_final_message=True)


def test_a_result_that_spells_its_wrapper_gets_it_once(work):
    def record(result):
        call = {"type": "function", "function": {"name": "f", "arguments": {}}}
        rest = chat(("tool", result), ("assistant", "Six."))
        return [*chat(("user", "Tide?")), {"role": "assistant", "content": "", "tool_calls": [call]}, *rest]

    rows = work.rows([{"messages": record("<tool_response>\n6\n</tool_response>")}], "sft", with_template("qwen2_5"))
    assert decoded(rows) == [rendered("qwen2_5", record("6"))]


def test_a_reply_of_which_the_template_cuts_a_part_is_rejected(work):
    messages = chat(("user", "x?"), ("assistant", "<think>\nplan\n</think>\n\nOne half </think> and the other."))
    assert "One half" not in rendered("qwen3", messages)
    done = command("run", work.recipe([{"messages": messages}], "sft", with_template("qwen3")), check=False)
    assert "leaves out the text of message 2" in done.stderr


def test_the_advice_for_reasoning_that_a_template_strips_works(work):
    records = [{"messages": chat(("user", "2+2?"), ("assistant", "<think>\nAdd.\n</think>\n\n4"))}]
    template = with_template("deepseek_r1_distill")
    error = command("run", work.recipe(records, "sft", template), check=False).stderr
    assert "drop" in error and "inline" not in error
    (text,) = decoded(work.rows(records, {"sft": {"reasoning": "drop"}}, template))
    assert text == rendered("deepseek_r1_distill", chat(("user", "2+2?"), ("assistant", "4")))


def test_kept_lists_and_objects_load_as_such(work):
    records = [{"prompt": "a", "tests": []}, {"prompt": "b", "tests": [{"call": "f(1)", "gives": 2.5}]}]
    result = work.run(records, {"ppo": {"keep": "tests"}}, SMALL)
    assert list(datasets.load_dataset(result["output"], split="train")["tests"]) == [each["tests"] for each in records]


@pytest.mark.parametrize(
    "keys", [{}, {"max_length": 256, "pack": "best_fit"}, {"max_length": 128, "pad": "max_length"}]
)
def test_the_printed_lines_apply_the_weights(work, keys):
    def record(first, second):
        messages = chat(("user", "Q"), ("assistant", "A weak one."), ("user", "More"), ("assistant", "好的。"))
        return {"messages": messages, "loss_weights": [first, second]}

    trainer = prepared(work.run([record(0.25, 2), record(1, 1)], "sft", SMALL, **keys))
    # The model's own loss on each reply alone, summed over its tokens.
    sums, counts = [], []
    for row in work.rows([record(1, 0), record(0, 1)], "sft", SMALL):
        counts.append(sum(label != -100 for label in row["labels"]))
        with torch.no_grad():
            loss = trainer.model(torch.tensor([row["input_ids"]]), labels=torch.tensor([row["labels"]])).loss
        sums.append(loss.item() * counts[-1])
    trainer.args.max_steps, trainer.args.save_strategy = 1, "no"
    expected = (1.25 * sums[0] + 3 * sums[1]) / (2 * sum(counts))
    assert trainer.train().training_loss == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("weight", [1, 0.5])
def test_the_printed_lines_evaluate_on_the_validation_split(work, weight):
    records = [{"prompt": f"{number}?", "response": "Yes.", "loss_weight": weight} for number in range(12)]
    result = work.run(records, "sft", SMALL, split={"validation": 0.4})
    trainer = prepared(result)
    step(trainer)
    assert len(trainer.eval_dataset) == result["splits"]["validation"]["rows"]
    assert trainer.evaluate()["eval_loss"] > 0
