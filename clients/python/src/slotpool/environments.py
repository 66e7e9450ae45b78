"""What a sandbox starts from."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from ._http import Json, milliseconds, without_nones
from .errors import SlotpoolError

#: A task as the API has it, with `name` and `instruction` among its keys. It can be stored as JSON.
Task = dict[str, Any]

#: A list allows those hosts, wildcards, addresses and ranges, and nothing else.
Network = Literal["public", "no-network"] | list[str]

ARCHITECTURES = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64", "i386": "386"}
TEMPLATE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-(.*))?\}", re.DOTALL)


class StartOptions(TypedDict, total=False):
    #: Created if missing. By default, the image's.
    workdir: str
    env: Mapping[str, str]
    #: The main process. By default, one that idles.
    command: Sequence[str]
    network: Network
    #: What `set_network` may be given later.
    later_networks: Sequence[Network]
    #: Seconds for the image's build or pull.
    build_timeout: float


@dataclass(frozen=True)
class Environment:
    """An image, with the API's `SandboxSpec` and `Resources` for it. Sidecars are in the spec."""

    image: Json
    spec: Json = field(default_factory=dict, repr=False)
    resources: Json = field(default_factory=dict)
    build_timeout: float = 600

    @staticmethod
    def of(source: Source) -> Environment:
        if isinstance(source, str):
            return Environment({"kind": "pull", "reference": source})
        return source.environment if isinstance(source, Snapshot) else source

    @staticmethod
    def of_task(task: Task, variables: Mapping[str, str] | None = None) -> Environment:
        """Its containers, without its set-up. `variables` fill its values that are `${NAME}`."""

        def filled(container: Json) -> Json:
            env = container.get("env", {})
            return {**container, "env": {k: _fill(v, variables or {}) for k, v in env.items()}}

        spec = filled(task["sandbox"])
        if services := spec.get("services"):
            spec["services"] = {**services, "sidecars": [filled(s) for s in services["sidecars"]]}
        timeout = task["timeLimits"].get("setupMs", 600_000) / 1000
        return Environment(task["image"], spec, task["resources"], timeout)

    def with_options(self, options: StartOptions) -> Environment:
        if unknown := options.keys() - StartOptions.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        later = options.get("later_networks")
        given = {
            "workdir": options.get("workdir"),
            "env": {**self.spec.get("env", {}), **options.get("env", {})},
            "command": options.get("command"),
            "network": wire_network(options["network"]) if "network" in options else None,
            "laterNetworks": None if later is None else [wire_network(each) for each in later],
        }
        return dataclasses.replace(
            self,
            spec={**self.spec, **without_nones(given)},
            build_timeout=options.get("build_timeout", self.build_timeout),
        )

    def expectation(self) -> Json:
        """The image alone, if nodes never warm such a sandbox or its variables may hold secrets."""
        image = {"image": self.image, "setupMs": milliseconds(self.build_timeout)}
        is_image_alone = any(self.spec.get(name) for name in ("env", "services", "command"))
        return image if is_image_alone else {**image, "sandbox": self.spec}

    def requirements(self) -> Json:
        """What a node needs in order to run it."""
        policies = [self.spec.get("network", "public"), *self.spec.get("laterNetworks", [])]
        modes = {
            each if isinstance(each, str) else "allowlist" if each["allowedHosts"] else "no-network"
            for each in policies
        }
        parts = [p for p in self.image.get("platform", "").lower().split("/") if p and p != "linux"]
        architecture = ARCHITECTURES.get(parts[0], parts[0]) if parts else None
        networks = sorted(modes - {"public"}) or None
        return without_nones({"networks": networks, "architecture": architecture})


@dataclass(frozen=True)
class Snapshot:
    """A sandbox's files, from which any node can start others. It holds no processes."""

    id: str
    label: str
    bytes: int
    #: In epoch seconds.
    expires_at: float
    #: Has its sandbox's variables, networks and resources, unless it comes from a listing.
    environment: Environment

    @staticmethod
    def from_wire(kept: Json, origin: Environment | None = None) -> Snapshot:
        spec = origin.spec if origin else {}
        inherited: Json = {k: spec[k] for k in ("env", "network", "laterNetworks") if k in spec}
        environment = Environment(
            kept["image"],
            {**inherited, "workdir": kept["workdir"]},
            origin.resources if origin else {},
        )
        expires_at = kept["expiresAtMs"] / 1000
        return Snapshot(kept["id"], kept["label"], kept["bytes"], expires_at, environment)


#: A string names an image to pull.
Source = str | Environment | Snapshot


def wire_network(network: Network) -> str | Json:
    return network if isinstance(network, str) else {"allowedHosts": list(network)}


def _fill(value: str, variables: Mapping[str, str]) -> str:
    template = TEMPLATE.fullmatch(value)
    if not template:
        return value
    filled = variables.get(template[1], template[2])
    if filled is None:
        raise SlotpoolError("invalid_task", f"The task needs the variable {template[1]}. Set it.")
    return filled
