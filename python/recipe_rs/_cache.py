"""Where outputs without a folder, and copies of frames, are kept."""

import os
from pathlib import Path


def cache_folder(part: str) -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "recipe"
    folder = Path(os.environ.get("RECIPE_CACHE") or usual).absolute() / part
    # It holds the user's data, which other accounts need not read.
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
