"""Work on a run in a process of its own, since threads share one interpreter.

A worker is a new interpreter that gets its functions pickled, so the program that starts it needs
no `__main__` guard. The two exchange tuples, each of which starts with its kind.
"""

import contextlib
import dataclasses
import os
import pickle
import queue
import subprocess
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import IO, Any, NamedTuple

import cloudpickle
import gymnasium
from gymnasium.envs.registration import load_env_creator

from keyfold import _native
from keyfold._modules import adopt, snapshot
from keyfold._progress import News, View, Watcher
from keyfold._signals import deferring_signals
from keyfold._source import Source

Message = tuple[Any, ...]
#: A summary as JSON and as text if there is one, and the step if it was stopped.
Outcome = tuple[tuple[str, str] | None, int | None]
#: The program that started it passes Ctrl-C on.
PROGRAM = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[1:]
del sys.argv[1:]
from keyfold._workers import serve
serve()
"""


class Job(NamedTuple):
    folder: str | os.PathLike[str]
    #: Rust's `Work`, as JSON.
    work: str
    device: str | None
    threads: int


class Channel:
    """Messages over a pair of pipes."""

    def __init__(self, inward: IO[bytes], outward: IO[bytes]) -> None:
        self._inward, self._outward = inward, outward
        self.received: queue.Queue[Message] = queue.Queue()

    def listen(self, hear: Callable[[Message], None]) -> None:
        def read() -> None:
            with self._inward, contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
                while True:
                    hear(pickle.load(self._inward))
            hear(("gone",))

        threading.Thread(target=read, daemon=True).start()

    def send(self, *message: Any) -> None:
        # The other side may be gone, which `listen` reports.
        with contextlib.suppress(OSError):
            self._outward.write(pickle.dumps(message))
            self._outward.flush()


def _registered() -> list[bytes]:
    """The program may have added ids, or changed them."""
    specs = []
    for spec in list(gymnasium.registry.values()):
        entry: Any = spec.entry_point
        with contextlib.suppress(Exception):
            if isinstance(entry, str) and entry.startswith("__main__:"):
                entry = load_env_creator(entry)
                spec = dataclasses.replace(spec, entry_point=entry)
            specs.append(cloudpickle.dumps(spec))
    return specs


def pickled(source: Source) -> bytes:
    try:
        return bytes(cloudpickle.dumps(dataclasses.replace(source)))
    except Exception as error:
        raise TypeError(
            f"the environment's function cannot be sent to a worker process ({error}); with "
            "`threads=1` the seeds take turns in this one"
        ) from error


def delegate(source: Source, job: Job, watcher: Watcher) -> Outcome:
    """As `Registry.work`."""
    start = pickled(source), _registered(), snapshot(), job, watcher.hears_all
    argv, pipe = [sys.executable, "-c", PROGRAM, *map(str, sys.path)], subprocess.PIPE
    worker = subprocess.Popen(argv, stdin=pipe, stdout=pipe)
    assert worker.stdin and worker.stdout
    channel = Channel(worker.stdout, worker.stdin)
    channel.listen(channel.received.put)
    try:
        channel.send("start", *start)
        return _follow(worker, channel, source, watcher)
    finally:
        with contextlib.suppress(OSError):
            worker.stdin.close()
        worker.wait()


def _follow(worker: Any, channel: Channel, source: Source, watcher: Watcher) -> Outcome:
    raised: BaseException | None = None
    is_told = False

    def policy() -> Any:
        if not is_waiting:
            raise RuntimeError("the run has gone on; take `progress.policy` in the callback")
        channel.send("policy")
        return channel.received.get()[1]

    while True:
        if not is_told and (raised or watcher.is_interrupted()):
            is_told = True
            channel.send("interrupt")
        try:
            kind, *contents = channel.received.get(timeout=0.1)
        except queue.Empty:
            # Its own children may keep the pipe open.
            kind, contents = "gone" if worker.poll() is not None else "quiet", []
        answer: Any = False, {}
        is_waiting = kind == "watch" and contents[1] is not None
        try:
            if kind == "watch" and not raised:
                answer = watcher.watch(contents[0], contents[1] and (*contents[1], policy))
            elif kind == "note":
                watcher.note(contents[0])
        except BaseException as error:
            raised, is_told = error, True
            channel.send("interrupt")
        if is_waiting:
            is_waiting = False
            channel.send("answer", answer)
        if kind in ("done", "failed", "gone") and raised:
            raise raised
        if kind == "done":
            return contents[0], contents[1]
        if kind == "failed":
            failure, cause = contents
            if cause:
                source.keep(str(failure), _unpickled(*cause))
            raise failure
        if kind == "gone":
            if is_told or watcher.is_interrupted():
                return None, 0
            raise _native.RunError(
                f"its worker process ended with code {worker.wait()}; `resume` goes on from the "
                "last checkpoint"
            )


def _unpickled(error: bytes, text: str) -> BaseException:
    try:
        cause: BaseException = pickle.loads(error)
    except Exception:
        cause = RuntimeError(text.splitlines()[-1])
    cause.add_note(f"In a worker process:\n{text}")
    return cause


class Background(Watcher):
    """A delegated job, which the command asks about now and then."""

    def __init__(self, source: Source, job: tuple[Any, ...]) -> None:
        super().__init__()
        self._news: News | None = None
        self._notes: list[str] = []
        pool = ThreadPoolExecutor(1)
        self._outcome = pool.submit(delegate, source, Job(*job), self)
        pool.shutdown(wait=False)

    def watch(self, news: News, view: View | None) -> tuple[bool, dict[str, float]]:
        self._news = news
        return False, {}

    def note(self, text: str) -> None:
        self._notes.append(text)

    def poll(self, is_interrupted: bool) -> tuple[News | None, list[str], Outcome | None]:
        if is_interrupted:
            self.interrupt()
        is_done = bool(wait([self._outcome], 0.1).done)
        notes = [self._notes.pop(0) for _ in range(len(self._notes))]
        return self._news, notes, self._outcome.result() if is_done and not notes else None


class Messenger(Watcher):
    """Passes a run's news to the program that started the worker."""

    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self.channel = channel

    def hear(self, message: Message) -> None:
        if message[0] == "gone":
            # It was killed, so this process must not go on holding the run.
            os._exit(1)
        if message[0] == "interrupt":
            self.interrupt()
        else:
            self.channel.received.put(message)

    def watch(self, news: News, view: View | None) -> tuple[bool, dict[str, float]]:
        self.channel.send("watch", news, view and view[:2])
        while view:
            kind, *contents = self.channel.received.get()
            if kind == "answer":
                return contents[0][0], contents[0][1]
            self.channel.send("policy", view[2]())
        return False, {}

    def note(self, text: str) -> None:
        self.channel.send("note", text)


def serve() -> None:
    channel = Channel(open(os.dup(0), "rb"), open(os.dup(1), "wb"))
    # What an environment prints or reads must not get among the messages.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    messenger = Messenger(channel)
    channel.listen(messenger.hear)
    _, packed, specs, modules, job, messenger.hears_all = channel.received.get()
    adopt(modules)
    warnings.filterwarnings("ignore", ".*Overriding environment")
    ending: Message = "done", None, 0
    source = Source()
    try:
        source = pickle.loads(packed)
        for spec in specs:
            with contextlib.suppress(ImportError, AttributeError):
                own = pickle.loads(spec)
                gymnasium.registry[own.id] = own
        with contextlib.suppress(SystemExit), deferring_signals(messenger.interrupt):
            ending = "done", *source.registry().work(*Job(*job), messenger)
    except (_native.ConfigError, _native.RunError) as failure:
        ending = "failed", failure, _packed(source.cause_of(str(failure)))
    sys.stdout.flush()
    channel.send(*ending)


def _packed(error: BaseException | None) -> tuple[bytes, str] | None:
    if error is None:
        return None
    text = "".join(traceback.format_exception(error))
    with contextlib.suppress(Exception):
        return cloudpickle.dumps(error), text
    return b"", text
