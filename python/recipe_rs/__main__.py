"""The `recipe` command of the wheel, which can also load plugins that are written in Python."""

import signal
import sys
from contextlib import ExitStack

from recipe_rs import _native
from recipe_rs._functions import defined_in
from recipe_rs._workers import Workers

# As `-m recipe_rs`, but files in the current folder do not stand in for Python's modules.
START = "import sys; sys.path = [path for path in sys.path if path]; from recipe_rs.__main__ import main; main()"


def main() -> None:
    # The engine does not return to Python to hear of a signal, and a run is safe to kill at any time.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with ExitStack() as stack:

        def load(files: list[str], processes: int) -> _native.Functions:
            stack.close()
            return stack.enter_context(Workers([each for file in files for each in defined_in(file)], processes)).native

        status = _native.main(["recipe", *sys.argv[1:]], [sys.executable, "-c", START], load)
    sys.exit(status)


if __name__ == "__main__":
    main()
