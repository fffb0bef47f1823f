"""A callback's calls to the training environments, which may be in other processes."""

import pickle
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle

from keyfold._native import RunError

#: A pickled `Call`, and a pickled result or exception.
Request = bytes
Reply = bytes


class Call(NamedTuple):
    name: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def on(self, layers: list[Any]) -> Any:
        """Calls the method of the outermost layer that has it. Any other attribute is only read."""
        for layer in reversed(layers):
            if hasattr(layer, self.name):
                found = getattr(layer, self.name)
                if callable(found) or self.arguments or self.keywords:
                    return found(*self.arguments, **self.keywords)
                return found
        raise AttributeError(f"neither {layers[0]} nor its wrappers have `{self.name}`")


def pack_exception(error: BaseException | None) -> tuple[bytes, str] | None:
    """An exception and its traceback, for another process."""
    if error is None:
        return None
    text = "".join(traceback.format_exception(error))
    try:
        return cloudpickle.dumps(error), text
    except Exception:
        return b"", text


def reply_with(compute: Callable[[], Any]) -> Reply:
    """An exception is returned and not raised, since it would end a vector's worker."""
    try:
        return bytes(cloudpickle.dumps((compute(), None)))
    except Exception as error:
        return pickle.dumps((None, pack_exception(error)))


def result_of(reply: Reply) -> Any:
    result, failure = pickle.loads(reply)
    if failure:
        raise unpack_exception(failure[0], failure[1], place="the environment")
    return result


def unpack_exception(error: bytes, text: str, place: str = "a worker process") -> BaseException:
    try:
        cause: BaseException = pickle.loads(error)
    except Exception:
        cause = RuntimeError(text.splitlines()[-1])
    if not isinstance(cause, Exception):
        # An environment's `sys.exit` must not end the program that started the worker.
        cause = RunError(f"the environment raised {cause!r}")
    cause.add_note(f"In {place}:\n{text}")
    return cause
