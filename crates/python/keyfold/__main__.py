"""The `keyfold` command, in which `env: gymnasium:ID` names any Gymnasium environment."""

import sys
import traceback

import gymnasium

from keyfold._source import Source


def main() -> None:
    source = Source()
    code = source.registry().main(["keyfold", *sys.argv[1:]])
    # The command's own message says all about a wrong id.
    if code and source.error and not isinstance(source.error, gymnasium.error.Error):
        traceback.print_exception(source.error)
    sys.exit(code)


if __name__ == "__main__":
    main()
