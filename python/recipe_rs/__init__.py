"""Turns raw data sets into the tensors that LLM trainers consume.

>>> import recipe_rs as recipe
>>> out = recipe.run(input=frame, tokenizer=tokenizer, processor="sft")
>>> data = out.dataset("train")
"""

from recipe_rs._collate import Collator, weighted_loss
from recipe_rs._errors import DataError, Drop, Error, FunctionError, Malformed, OutputExistsError, RecipeError
from recipe_rs._functions import processor, step
from recipe_rs._host import TRAINED, Chat, Host
from recipe_rs._native import __version__
from recipe_rs._output import Output, open
from recipe_rs._results import Check, Preview, Stats
from recipe_rs._run import check, preview, run, stats
from recipe_rs._tokenizer import Tokenizer

__all__ = [
    "TRAINED",
    "Chat",
    "Check",
    "Collator",
    "DataError",
    "Drop",
    "Error",
    "FunctionError",
    "Host",
    "Malformed",
    "Output",
    "OutputExistsError",
    "Preview",
    "RecipeError",
    "Stats",
    "Tokenizer",
    "__version__",
    "check",
    "open",
    "preview",
    "processor",
    "run",
    "stats",
    "step",
    "weighted_loss",
]
