"""Writes a transformers tokenizer as it is now, with whatever was changed on it, for the engine to load."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any

from recipe_rs._errors import RecipeError

# They say where replies stop, and whether the model can take packed rows.
MODEL_FILES = ("config.json", "generation_config.json")


def write(tokenizer: Any, folder: Path) -> None:
    # A processor holds a tokenizer, and may have a template of its own.
    processor, template = tokenizer, getattr(tokenizer, "chat_template", None)
    tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
    if not hasattr(tokenizer, "backend_tokenizer"):
        problem = f"`tokenizer` takes a path, a hub id or a fast transformers tokenizer, and has got a {type(tokenizer).__name__}"
        raise RecipeError(problem)
    # With no class named, the engine follows tokenizer.json to the letter.
    config = {name: token for name, token in tokenizer.special_tokens_map.items() if isinstance(token, str)}
    settings: dict[str, Any] = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": tokenizer.model_input_names,
    }
    template = template or tokenizer.chat_template
    if isinstance(template, dict):
        template = [{"name": name, "template": text} for name, text in template.items()]
    folder.mkdir()
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    (folder / "tokenizer_config.json").write_text(json.dumps(config | settings | {"chat_template": template}))
    if hasattr(processor, "image_processor"):
        described = json.loads(processor.to_json_string()) | {"processor_class": type(processor).__name__}
        (folder / "processor_config.json").write_text(json.dumps(described))
    for name in MODEL_FILES:
        if (found := model_file(tokenizer.name_or_path, name)) is not None:
            shutil.copyfile(found, folder / name)


def model_file(model: str, name: str) -> str | Path | None:
    from huggingface_hub import try_to_load_from_cache

    if not model or Path(model).exists():
        return Path(model, name) if model and Path(model, name).is_file() else None
    try:
        found = try_to_load_from_cache(model, name)
    except ValueError:
        # It is no hub id, but a folder that is gone.
        return None
    return found if isinstance(found, str) else None
