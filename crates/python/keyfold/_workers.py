"""Work on a run in a process of its own, since threads share one interpreter.

A worker is a new interpreter that gets its functions pickled, so the program that starts it needs
no `__main__` guard. The two exchange tuples, each of which starts with its kind.
"""

import contextlib
import dataclasses
import faulthandler
import json
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import cloudpickle
import gymnasium
from gymnasium.envs.registration import load_env_creator

from keyfold import _native
from keyfold._calls import Reply, Request, pack_exception, unpack_exception
from keyfold._modules import State, adopt, snapshot
from keyfold._progress import Counts, View, Watcher
from keyfold._signals import deferring_signals
from keyfold._source import Source

Message = tuple[Any, ...]
#: A summary as JSON and as text if there is one, and the step if it was stopped.
Outcome = tuple[tuple[str, str] | None, int | None]
#: A worker ignores Ctrl-C, since the program that started the worker passes that on.
PROGRAM = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[1:]
del sys.argv[1:]
from {module} import serve
serve()
"""
#: The signals with which faulty code ends a process. Any other signal comes from outside.
CRASHES = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT")


class Job(NamedTuple):
    folder: str | os.PathLike[str]
    #: Rust's `Work`, as JSON.
    work: str
    device: str | None
    threads: int


class Channel:
    """Messages over a pair of pipes."""

    def __init__(self, inward: IO[bytes], outward: IO[bytes]) -> None:
        self._inward = inward
        self._outward = outward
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
    """Gymnasium's registry, in which the program may have added or changed ids."""
    specs = []
    for spec in list(gymnasium.registry.values()):
        entry: Any = spec.entry_point
        with contextlib.suppress(Exception):
            if isinstance(entry, str) and entry.startswith("__main__:"):
                entry = load_env_creator(entry)
                spec = dataclasses.replace(spec, entry_point=entry)
            specs.append(cloudpickle.dumps(spec))
    return specs


def command_of(module: str) -> list[str]:
    """The command of a worker that calls the `serve` of `module`."""
    return [sys.executable, "-c", PROGRAM.format(module=module), *map(str, sys.path)]


def _pickled(source: Source, remedy: str = "") -> bytes:
    try:
        return bytes(cloudpickle.dumps(dataclasses.replace(source)))
    except Exception as error:
        raise TypeError(
            f"the environment's function cannot be sent to a worker process ({error}); {remedy}"
        ) from error


class Parcel(NamedTuple):
    """The copy of the program that a worker starts with."""

    source: bytes
    registered: list[bytes]
    modules: dict[str, State]

    @classmethod
    def of(
        cls,
        source: Source,
        remedy: str = "with `seed=` in place of `seeds=`, a run trains in this one",
    ) -> Self:
        return cls(_pickled(source, remedy), _registered(), snapshot())

    def open(self) -> Source:
        """Makes this worker like the program that started it, and gives that program's source."""
        adopt(self.modules)
        warnings.filterwarnings("ignore", ".*Overriding environment")
        source: Source = pickle.loads(self.source)
        for spec in self.registered:
            with contextlib.suppress(ImportError, AttributeError):
                own = pickle.loads(spec)
                gymnasium.registry[own.id] = own
        return source

    def is_outdated(self, source: Source) -> bool:
        with contextlib.suppress(TypeError):
            return _pickled(source) != self.source
        return True


class _Gone(Exception):
    """A worker has ended without a word."""


def delegate(parcel: Parcel, source: Source, job: Job, watcher: Watcher) -> Outcome:
    """As `Registry.work`."""
    argv = command_of(__name__)
    pipe = subprocess.PIPE
    with tempfile.TemporaryDirectory() as folder:
        crash_log = Path(folder, "crash")
        worker = subprocess.Popen(argv, stdin=pipe, stdout=pipe)
        assert worker.stdin and worker.stdout
        channel = Channel(worker.stdout, worker.stdin)
        channel.listen(channel.received.put)
        try:
            channel.send("start", parcel, job, watcher.hears_all, crash_log)
            return _follow(worker, channel, source, watcher)
        except _Gone:
            return _after_death(worker.wait(), crash_log, source, job, watcher)
        finally:
            with contextlib.suppress(OSError):
                worker.stdin.close()
            worker.wait()


def _after_death(code: int, crash_log: Path, source: Source, job: Job, watcher: Watcher) -> Outcome:
    """A crash in an environment is the run's failure. A kill, as for want of memory, is not."""
    how = (
        signal.Signals(-code).name
        if -code in signal.Signals.__members__.values()
        else f"code {code}"
    )
    problem = f"its worker process ended with {how}"
    stack = crash_log.read_text(errors="replace") if crash_log.exists() else None
    place = re.search(r'Current thread.*\n\s*File "(.*)", (line \d+)', stack or "")
    # The native code aborts when the system refuses it memory.
    is_ours = how == "SIGABRT" and place is not None and place[1] == __file__
    work = json.loads(job.work)
    if stack is not None and (code >= 0 or how in CRASHES) and not is_ours and work != "reproduce":
        problem += f", in {place[1]}, {place[2]}" if place else ""
        source.registry().record_crash(job.folder, problem)
        if work != "train":
            watcher.note(f"it counts as the worst result, since {problem}")
            return None, None
    raise _native.RunError(f"{problem}; `resume` goes on from the last checkpoint")


def _follow(worker: Any, channel: Channel, source: Source, watcher: Watcher) -> Outcome:
    raised: BaseException | None = None
    is_told = False

    def ask(kind: str, question: Any) -> Any:
        if not is_waiting:
            raise RuntimeError("the run has gone on; use `progress` only inside the callback")
        channel.send(kind, question)
        message = channel.received.get()
        if message[0] == "gone":
            channel.received.put(message)
            raise _native.RunError("the run's worker process has ended")
        if isinstance(message[1], Exception):
            raise message[1]
        return message[1]

    def policy(agent: str | None) -> Any:
        return ask("policy", agent)

    def call_envs(request: Request) -> list[Reply]:
        return list(ask("call", request))

    watcher.call_envs = call_envs
    while True:
        if not is_told and (raised or watcher.is_interrupted()):
            is_told = True
            channel.send("interrupt")
        try:
            kind, *contents = channel.received.get(timeout=0.1)
        except queue.Empty:
            # The worker's own children may keep the pipe open.
            kind = "gone" if worker.poll() is not None else "quiet"
            contents = []
        answer: Any = False, {}
        is_waiting = kind == "watch" and contents[1] is not None
        try:
            if kind == "watch" and not raised:
                answer = watcher.watch(contents[0], contents[1] and (*contents[1], policy))
            elif kind == "note":
                watcher.note(contents[0])
        except BaseException as error:
            raised = error
            is_told = True
            channel.send("interrupt")
        if is_waiting:
            is_waiting = False
            channel.send("answer", answer)
        if kind in ("done", "failed", "gone") and raised:
            raise raised
        is_ours_to_stop = is_told or watcher.is_interrupted()
        if kind == "done":
            summary, stopped_at, is_interrupted = contents
            if is_interrupted and stopped_at is not None and not is_ours_to_stop:
                raise _native.RunError(
                    "a signal has stopped its worker process; it is saved, and `resume` goes on"
                )
            return summary, stopped_at
        if kind == "failed":
            failure, cause = contents
            if cause:
                source.keep(str(failure), unpack_exception(*cause))
            raise failure
        if kind == "gone":
            if is_ours_to_stop:
                return None, 0
            raise _Gone


class Background(Watcher):
    """A delegated job, which the command asks about now and then."""

    def __init__(self, source: Source, job: tuple[Any, ...]) -> None:
        super().__init__()
        self._counts: Counts | None = None
        self._notes: list[str] = []
        pool = ThreadPoolExecutor(1)
        self._outcome = pool.submit(delegate, Parcel.of(source), source, Job(*job), self)
        pool.shutdown(wait=False)

    def watch(self, counts: Counts, view: View | None) -> tuple[bool, dict[str, float]]:
        self._counts = counts
        return False, {}

    def note(self, text: str) -> None:
        self._notes.append(text)

    def poll(self, is_interrupted: bool) -> tuple[Counts | None, list[str], Outcome | None]:
        if is_interrupted:
            self.interrupt()
        is_done = bool(wait([self._outcome], 0.1).done)
        notes = [self._notes.pop(0) for _ in range(len(self._notes))]
        return self._counts, notes, self._outcome.result() if is_done and not notes else None


class Messenger(Watcher):
    """Passes a run's progress to the program that started the worker."""

    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self.channel = channel

    def hear(self, message: Message) -> None:
        if message[0] == "gone":
            # The program was killed, so this process must not go on holding the run.
            os._exit(1)
        if message[0] == "interrupt":
            self.interrupt()
        else:
            self.channel.received.put(message)

    def watch(self, counts: Counts, view: View | None) -> tuple[bool, dict[str, float]]:
        self.channel.send("watch", counts, view and view[:2])
        while view:
            kind, *contents = self.channel.received.get()
            if kind == "answer":
                return contents[0][0], contents[0][1]
            answer: Callable[[Any], Any] = view[2] if kind == "policy" else self.call_envs
            try:
                self.channel.send(kind, answer(contents[0]))
            except (ValueError, _native.RunError) as error:
                self.channel.send(kind, error)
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
    # An environment's native code may keep the listening thread from ever getting the GIL.
    _native.exit_with_parent()
    _, parcel, job, messenger.hears_all, crash_log = channel.received.get()
    ending: Message = "done", None, 0, True
    source = Source()
    try:
        source = parcel.open()
        messenger.call_envs = source.call_envs
        faulthandler.enable(crash_log.open("w"))
        with contextlib.suppress(SystemExit), deferring_signals(messenger.interrupt):
            outcome = source.registry().work(*Job(*job), messenger)
            ending = "done", *outcome, messenger.is_interrupted()
    except (_native.ConfigError, _native.RunError) as failure:
        ending = "failed", failure, pack_exception(source.cause_of(str(failure)))
    sys.stdout.flush()
    channel.send(*ending)
