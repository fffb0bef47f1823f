"""The `keyfold` command, in which `env: gymnasium:ID` names any Gymnasium environment."""

import sys
import traceback
from pathlib import Path

import gymnasium

from keyfold._native import ConfigError
from keyfold._source import Source


def _is_about_the_config(error: BaseException) -> bool:
    """Whether the command's own message is enough, as it is for a wrong id or option."""
    callers = (str(Path(__file__).parent), gymnasium.envs.registration.__file__)
    frames = traceback.extract_tb(error.__traceback__)
    is_ours = all(frame.filename.startswith(callers) for frame in frames)
    return isinstance(error, ConfigError) or (is_ours and not hasattr(error, "__notes__"))


def main() -> None:
    source = Source()
    code = source.registry().main(["keyfold", *sys.argv[1:]])
    error = source.cause_of() if code in (1, 2) else None
    if error and not _is_about_the_config(error):
        traceback.print_exception(error)
    sys.exit(code)


if __name__ == "__main__":
    main()
