"""The blocking form of each async class. Callbacks run on the pool's own thread."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._archives import LocalPath
from ._facade import Facade, blocking, ending, iterating, wrapping
from ._loop_thread import LoopThread
from .commands import AsyncTerminal
from .errors import SandboxEnd, SlotpoolError
from .lease import AsyncLease, AsyncSlot
from .pool import AsyncPool
from .runs import AsyncRun
from .sandbox import AsyncSandbox
from .task_env import AsyncTaskEnv

if TYPE_CHECKING:
    from typing_extensions import Self


class Terminal(Facade[AsyncTerminal]):
    write = blocking(AsyncTerminal.write)
    read = blocking(AsyncTerminal.read)
    resize = blocking(AsyncTerminal.resize)
    close = ending(AsyncTerminal.close)


class Sandbox(Facade[AsyncSandbox]):
    def __init__(self, inner: AsyncSandbox, thread: LoopThread) -> None:
        super().__init__(inner, thread)
        self.id, self.node_id, self.workdir = inner.id, inner.node_id, inner.workdir

    @property
    def end(self) -> SandboxEnd | None:
        return self._inner.end

    wait = blocking(AsyncSandbox.wait)
    exec = blocking(AsyncSandbox.exec)
    open_terminal = wrapping(AsyncSandbox.open_terminal, Terminal)
    write_file = blocking(AsyncSandbox.write_file)
    upload_file = blocking(AsyncSandbox.upload_file)
    upload_dir = blocking(AsyncSandbox.upload_dir)
    read_file = blocking(AsyncSandbox.read_file)
    download_file = blocking(AsyncSandbox.download_file)
    download_dir = blocking(AsyncSandbox.download_dir)
    set_network = blocking(AsyncSandbox.set_network)
    stop_service = blocking(AsyncSandbox.stop_service)
    snapshot = blocking(AsyncSandbox.snapshot)
    stop = ending(AsyncSandbox.stop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class Slot(Facade[AsyncSlot]):
    @property
    def node_id(self) -> str:
        return self._inner.node_id

    start = wrapping(AsyncSlot.start, Sandbox)


class Lease(Facade[AsyncLease]):
    def __init__(self, inner: AsyncLease, thread: LoopThread) -> None:
        super().__init__(inner, thread)
        self.id = inner.id
        self.slots = [Slot(slot, thread) for slot in inner.slots]

    @property
    def error(self) -> SlotpoolError | None:
        return self._inner.error

    release = ending(AsyncLease.release)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class Run(Facade[AsyncRun]):
    @property
    def id(self) -> str:
        return self._inner.id

    status = blocking(AsyncRun.status)
    cancel = blocking(AsyncRun.cancel)
    announce_policy = blocking(AsyncRun.announce_policy)
    groups = iterating(AsyncRun.groups)
    counts = blocking(AsyncRun.counts)
    results = iterating(AsyncRun.results)
    download = blocking(AsyncRun.download)


class TaskEnv(Facade[AsyncTaskEnv]):
    @property
    def run_id(self) -> str | None:
        return self._inner.run_id

    reset = blocking(AsyncTaskEnv.reset)
    step = blocking(AsyncTaskEnv.step)
    finish = blocking(AsyncTaskEnv.finish)
    close = ending(AsyncTaskEnv.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _sandboxes(sandboxes: list[AsyncSandbox], thread: LoopThread) -> list[Sandbox]:
    return [Sandbox(sandbox, thread) for sandbox in sandboxes]


class Pool(Facade[AsyncPool]):
    """As `AsyncPool`. It works inside a running event loop too, such as a notebook's."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        api_key_file: LocalPath | None = None,
        tenant: str | None = None,
        patience: float = 300,
        node_patience: float = 30,
    ) -> None:
        inner = AsyncPool(
            url,
            api_key,
            api_key_file=api_key_file,
            tenant=tenant,
            patience=patience,
            node_patience=node_patience,
        )
        super().__init__(inner, LoopThread("slotpool"))

    @property
    def urls(self) -> list[str]:
        return self._inner.urls

    status = blocking(AsyncPool.status)
    lease = wrapping(AsyncPool.lease, Lease)
    sandbox = wrapping(AsyncPool.sandbox, Sandbox)
    fork = wrapping(AsyncPool.fork, _sandboxes)
    snapshots = blocking(AsyncPool.snapshots)
    delete_snapshot = blocking(AsyncPool.delete_snapshot)
    upload_environment = blocking(AsyncPool.upload_environment)
    upload_tasks = blocking(AsyncPool.upload_tasks)
    load_dataset = blocking(AsyncPool.load_dataset)
    submit = wrapping(AsyncPool.submit, Run)
    announce = blocking(AsyncPool.announce)
    announce_sandboxes = blocking(AsyncPool.announce_sandboxes)
    withdraw = blocking(AsyncPool.withdraw)
    runs = blocking(AsyncPool.runs)
    task_env = wrapping(AsyncPool.task_env, TaskEnv)

    def run(self, run_id: str) -> Run:
        """A run that was submitted earlier, such as before a restart."""
        return Run(self._inner.run(run_id), self._thread)

    def close(self) -> None:
        if not self._thread.closed:
            self._thread.run(self._inner.close())
            self._thread.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
