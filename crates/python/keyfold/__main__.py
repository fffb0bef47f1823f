"""The `keyfold` command, in which `env: gymnasium:ID` names any Gymnasium environment."""

import sys
import traceback

import gymnasium

from keyfold._native import ConfigError
from keyfold._source import Source


def main() -> None:
    source = Source()
    code = source.registry().main(["keyfold", *sys.argv[1:]])
    # The command's own message says all about a wrong id or setting.
    error = source.cause_of() if code in (1, 2) else None
    if error and not isinstance(error, gymnasium.error.Error | ConfigError):
        traceback.print_exception(error)
    sys.exit(code)


if __name__ == "__main__":
    main()
