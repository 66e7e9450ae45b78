"""The pool behind a scheduler."""

from __future__ import annotations

import asyncio
import uuid
import weakref
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from ._archives import LocalPath
from ._endpoint import Endpoint
from ._http import Call, Json, milliseconds, without_nones
from ._imports import folder_name, import_tasks, upload_folder
from ._scheduler import Scheduler, path_of
from ._settings import ApiKey, scheduler_urls
from ._waiting import best_effort, cancel
from .environments import Environment, Snapshot, Source, StartOptions, Task
from .lease import AsyncLease, Lessor, WaitListener
from .runs import AsyncRun, RunStatus
from .sandbox import AsyncSandbox
from .task_env import AsyncTaskEnv

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

SUBMIT_SILENCE_S = 120.0
#: An announcement that takes longer to withdraw is left to expire.
WITHDRAW_TIMEOUT_S = 5.0
#: Long enough for a training step that blocks the event loop.
ABANDON_EPISODE_S = 3600


class SandboxOptions(StartOptions, total=False):
    """Also those of `AsyncPool.lease`, for the slots."""

    cpus: float
    memory_mib: int
    requires: Mapping[str, Any]
    priority: int
    label: str
    on_wait: WaitListener


LEASE_OPTIONS = SandboxOptions.__optional_keys__ - StartOptions.__optional_keys__


class AsyncPool:
    """
    `url` is the scheduler's address, or several joined by commas; by default SLOTPOOL_SCHEDULER.
    The key defaults to SLOTPOOL_API_KEY_FILE or SLOTPOOL_API_KEY. A call keeps trying for
    `patience` seconds while the scheduler is away, and for `node_patience` while a node is.

    Use it on one event loop. Closing it releases its leases, withdraws its own announcement, and
    leaves its runs running.
    """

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
        self._scheduler = Scheduler(scheduler_urls(url), ApiKey(api_key, api_key_file), patience)
        self._lessor = Lessor(self._scheduler, node_patience)
        self._tenant = tenant
        self._endpoints: dict[str | None, Endpoint] = {}
        self._drops: Counter[str] = Counter()
        self._listening = asyncio.Lock()
        self._envs: weakref.WeakSet[AsyncTaskEnv] = weakref.WeakSet()
        self._own_announcement: str | None = None

    @property
    def urls(self) -> list[str]:
        return list(self._scheduler.urls)

    async def close(self) -> None:
        await asyncio.gather(*(env.close() for env in self._envs))
        await asyncio.gather(*(endpoint.close() for endpoint in self._endpoints.values()))
        await self._lessor.close()
        await best_effort(self.withdraw(), WITHDRAW_TIMEOUT_S)
        await self._scheduler.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def status(self) -> Json:
        """The API's `PoolStatus`: `nodes`, `runners` and how many are `waiting`."""
        return await self._scheduler.ask(Call("GET", "/v1/status"), expect="nodes")

    async def lease(
        self,
        slots: int = 1,
        *,
        expects: Source | None = None,
        cpus: float | None = None,
        memory_mib: int | None = None,
        requires: Mapping[str, Any] | None = None,
        priority: int = 0,
        label: str = "",
        on_wait: WaitListener | None = None,
    ) -> AsyncLease:
        """
        Gets all the slots or none. It waits while the pool is full, and raises `never_fits` for
        what no node could run. With `expects`, it gets nodes that can run that, and its resources.
        """
        planned = None if expects is None else Environment.of(expects)
        resources = without_nones({"cpus": cpus, "memoryMiB": memory_mib})
        request = {
            "slots": slots,
            "resources": {**(planned.resources if planned else {}), **resources},
            "requires": {**(planned.requirements() if planned else {}), **(requires or {})},
            "expects": planned.expectation() if planned else None,
            "tenant": self._tenant,
            "priority": priority,
            "label": label[:300],
        }
        return await self._lessor.acquire(without_nones(request), on_wait)

    async def sandbox(self, source: Source, **options: Unpack[SandboxOptions]) -> AsyncSandbox:
        """Starts a sandbox in a slot of its own, which stopping it gives back."""
        return (await self.fork(source, 1, **options))[0]

    async def fork(
        self, source: Source, count: int, **options: Unpack[SandboxOptions]
    ) -> list[AsyncSandbox]:
        """Starts that many, all or none, on any nodes. Their slots go back when all are stopped."""
        start: Json = dict(options)
        terms = {name: start.pop(name) for name in LEASE_OPTIONS & start.keys()}
        environment = Environment.of(source).with_options(cast(StartOptions, start))
        lease = await self.lease(count, expects=environment, **terms)
        starts = [asyncio.ensure_future(slot.start(environment)) for slot in lease.slots]
        try:
            sandboxes = await asyncio.gather(*starts)
        except BaseException:
            await lease.release()
            await cancel(*starts)
            raise

        async def release_if_unused() -> None:
            if all(sandbox.end for sandbox in sandboxes):
                await lease.release()

        for sandbox in sandboxes:
            sandbox._after_stop = release_if_unused
        return sandboxes

    async def snapshots(self) -> list[Snapshot]:
        reply = await self._scheduler.ask(Call("GET", "/v1/snapshots"), expect="snapshots")
        return [Snapshot.from_wire(kept) for kept in reply["snapshots"]]

    async def delete_snapshot(self, snapshot_id: str) -> None:
        await self._scheduler.ask(Call("DELETE", path_of("snapshots", snapshot_id)))

    async def upload_environment(
        self,
        folder: LocalPath,
        config: Mapping[str, Any] | None = None,
        *,
        variables: Mapping[str, str] | None = None,
    ) -> Environment:
        """Reads a folder with a Dockerfile or a Compose file. `config` is Harbor's [environment]."""
        request = {
            "kind": "environment",
            "archive": await upload_folder(self._scheduler, folder),
            "config": dict(config or {}),
        }
        [task] = await import_tasks(self._scheduler, request, skip_broken=False)
        return Environment.of_task(task, variables)

    async def upload_tasks(
        self, folder: LocalPath, *, only: Sequence[str] | None = None, skip_broken: bool = False
    ) -> list[Task]:
        """Reads a local task, or a folder of tasks, in any format that `slotpool eval` reads."""
        archive = await upload_folder(self._scheduler, folder)
        request = {"kind": "archive", "archive": archive, "name": folder_name(folder), "only": only}
        return await import_tasks(self._scheduler, request, skip_broken)

    async def load_dataset(
        self, name: str, *, only: Sequence[str] | None = None, skip_broken: bool = False
    ) -> list[Task]:
        """Reads a dataset that the scheduler has under its DATASET_ROOT, or gets by its label."""
        request = {"kind": "dataset", "dataset": name, "only": only}
        return await import_tasks(self._scheduler, request, skip_broken)

    async def submit(
        self,
        tasks: Sequence[Task],
        config: Mapping[str, Any],
        *,
        rollouts: int = 1,
        run_id: str | None = None,
        name: str = "",
        priority: int = 0,
        keep: int | None = None,
        differing_groups: int | None = None,
        policy_version: int | None = None,
        model_api_key: str | None = None,
        variables: Mapping[str, str] | None = None,
        requires: Mapping[str, Any] | None = None,
        max_cost_usd: float | None = None,
        abandon_after: float | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> AsyncRun:
        """
        Submits a group of `rollouts` for each task. `config` is the API's `RolloutConfig`. Sending
        the same request under the same `run_id` again gives the run that it made.

        A group is complete once `keep` of its rollouts have a reward. With `differing_groups`, only
        groups whose rewards differ are delivered, and that many end the run. With `abandon_after`,
        the run is cancelled once nobody has followed it for that many seconds.
        """
        run_id = run_id or str(uuid.uuid4())
        secrets = {"modelApiKey": model_api_key, "variables": dict(variables or {})}
        size = without_nones({"rollouts": rollouts, "keep": keep})
        request = {
            "name": name,
            "tenant": self._tenant,
            "priority": priority,
            "requires": dict(requires) if requires else None,
            "config": dict(config),
            "secrets": without_nones(secrets),
            "groups": [{"task": task, **size} for task in tasks],
            "differingGroups": differing_groups,
            "policy": None if policy_version is None else {"version": policy_version},
            "maxCostUsd": max_cost_usd,
            "abandonAfterMs": milliseconds(abandon_after),
            "metadata": dict(metadata) if metadata else None,
        }
        body = without_nones(request)
        call = Call("PUT", path_of("runs", run_id), json=body, silence=SUBMIT_SILENCE_S)
        await self._scheduler.ask(call, expect="state")
        return self.run(run_id)

    async def announce(
        self,
        tasks: Sequence[Task],
        config: Mapping[str, Any] | None = None,
        *,
        rollouts: int = 1,
        requires: Mapping[str, Any] | None = None,
        ttl: float | None = None,
        announcement_id: str | None = None,
    ) -> None:
        """
        Has nodes prepare images and sandboxes for what `submit` will soon be given. It is a hint,
        which lasts for `ttl` seconds: by default 600, and at most 3600.

        It replaces the announcement of that id: by default the pool's own, which `close` withdraws.
        """
        request = {
            "tasks": list(tasks),
            "config": None if config is None else dict(config),
            "rollouts": rollouts,
            "requires": dict(requires) if requires else None,
        }
        await self._announce(announcement_id, "/tasks", request, ttl)

    async def announce_sandboxes(
        self,
        source: Source,
        count: int,
        *,
        cpus: float | None = None,
        memory_mib: int | None = None,
        requires: Mapping[str, Any] | None = None,
        ttl: float | None = None,
        announcement_id: str | None = None,
        **options: Unpack[StartOptions],
    ) -> None:
        """As `announce`, for what `fork` will be given. With variables, only the image is prepared."""
        planned = Environment.of(source).with_options(options)
        resources = {**planned.resources, **without_nones({"cpus": cpus, "memoryMiB": memory_mib})}
        request = {
            "prospects": [{**planned.expectation(), "resources": resources, "count": count}],
            "requires": {**planned.requirements(), **(requires or {})},
        }
        await self._announce(announcement_id, "", request, ttl)

    async def withdraw(self, announcement_id: str | None = None) -> None:
        """Ends an announcement, if it is still there. By default, the pool's own."""
        if name := announcement_id or self._own_announcement:
            await self._scheduler.ask(Call("DELETE", path_of("announcements", name)))

    async def _announce(self, name: str | None, route: str, body: Json, ttl: float | None) -> None:
        if not name:
            name = self._own_announcement = self._own_announcement or str(uuid.uuid4())
        body = without_nones({**body, "tenant": self._tenant, "ttlMs": milliseconds(ttl)})
        path = path_of("announcements", name) + route
        await self._scheduler.ask(Call("PUT", path, json=body, silence=SUBMIT_SILENCE_S))

    async def task_env(
        self,
        config: Mapping[str, Any] | None = None,
        *,
        listen: str | None = None,
        priority: int = 0,
        variables: Mapping[str, str] | None = None,
    ) -> AsyncTaskEnv:
        """
        An environment with `reset` and `step`. `config` is a `RolloutConfig` without a model; its
        agent is `text` by default. Runners call this process at `listen`, as HOST:PORT: by default,
        a free port of the address that leads to the scheduler.
        """
        async with self._listening:
            if listen not in self._endpoints:
                endpoint = Endpoint()
                await endpoint.listen(listen, self.urls[0])
                self._endpoints[listen] = endpoint

        async def submit(task: Task, filled: Json, key: str) -> AsyncRun:
            return await self.submit(
                [task],
                filled,
                name=f"episode {task['name']}",
                priority=priority,
                model_api_key=key,
                variables=variables,
                abandon_after=ABANDON_EPISODE_S,
            )

        env = AsyncTaskEnv(self._endpoints[listen], config or {}, submit)
        self._envs.add(env)
        return env

    def run(self, run_id: str) -> AsyncRun:
        """A run that was submitted earlier, such as before a restart."""
        return AsyncRun(self._scheduler, run_id, self._drops)

    async def runs(self, *, offset: int = 0, limit: int = 100) -> list[RunStatus]:
        """The newest first."""
        call = Call("GET", "/v1/runs", {"offset": offset, "limit": limit})
        reply = await self._scheduler.ask(call, expect="runs")
        return [RunStatus.from_wire(status) for status in reply["runs"]]
