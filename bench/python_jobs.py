"""One job from Python, with the package or with `datasets.map`: a saved data set goes in, and a data set comes out.

python python_jobs.py recipe|datasets none|light|heavy SAVED TOKENIZER OUTPUT CORES
"""

import difflib
import json
import os
import sys
from typing import Any

from datasets import load_from_disk
from peers import MARKED_CHATML, messages


def light(record: dict[str, Any]) -> bool:
    return len(messages(record)[-1]["content"]) > 20


def heavy(record: dict[str, Any]) -> bool:
    first, *_, last = (message["content"][:400] for message in messages(record))
    return difflib.SequenceMatcher(None, first, last, autojunk=False).ratio() < 0.9


def with_recipe(data: Any, check: Any, tokenizer: str, output: str, cores: int) -> Any:
    import recipe_rs as recipe

    os.environ["RECIPE_CACHE"] = output
    steps = [check] if check else []
    return recipe.run(input=data, tokenizer=tokenizer, processor="sft", steps=steps, threads=cores).dataset()


def with_datasets(data: Any, check: Any, tokenizer: str, output: str, cores: int) -> Any:
    from transformers import AutoTokenizer

    encoder = AutoTokenizer.from_pretrained(tokenizer)
    if check:
        data = data.filter(check, num_proc=cores, cache_file_name=f"{output}/filtered.arrow")
    settings = {"num_proc": cores, "remove_columns": data.column_names, "cache_file_name": f"{output}/mapped.arrow"}
    return data.map(lambda row: reference(encoder, messages(row)), **settings)


def reference(encoder: Any, chat: Any) -> dict[str, list[int]]:
    done = encoder.apply_chat_template(
        chat, chat_template=MARKED_CHATML, return_dict=True, return_assistant_tokens_mask=True
    )
    labels = [id if on else -100 for id, on in zip(done["input_ids"], done["assistant_masks"], strict=True)]
    return {"input_ids": done["input_ids"], "labels": labels}


if __name__ == "__main__":
    tool, check, saved, tokenizer, output, cores = sys.argv[1:]
    os.makedirs(output)
    job = {"recipe": with_recipe, "datasets": with_datasets}[tool]
    rows = job(load_from_disk(saved), {"light": light, "heavy": heavy}.get(check), tokenizer, output, int(cores))
    with open(f"{output}/last.json", "w") as file:
        json.dump([len(rows), rows[-1]["input_ids"], rows[-1]["labels"]], file)
