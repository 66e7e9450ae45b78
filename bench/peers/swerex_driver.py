"""Starts SWE-ReX on the image in argv, and times its commands.

Each line of input is a number of milliseconds. The reply is a line of JSON: the round trips of
`bash -c true` in that time. Timing them here keeps the pipe to the benchmark out of the figures.
"""

import asyncio
import json
import sys
import time

from swerex.deployment.docker import DockerDeployment
from swerex.runtime.abstract import Command


async def round_trips_ms(deployment: DockerDeployment, duration_ms: float) -> list[float]:
    samples: list[float] = []
    while not samples or sum(samples) < duration_ms:
        start = time.perf_counter()
        await deployment.runtime.execute(Command(command=["bash", "-c", "true"], check=True))
        samples.append((time.perf_counter() - start) * 1000)
    return samples


async def main() -> None:
    deployment = DockerDeployment(image=sys.argv[1])
    try:
        await deployment.start()
        print("reply []", flush=True)
        for line in sys.stdin:
            print("reply", json.dumps(await round_trips_ms(deployment, float(line))), flush=True)
    finally:
        await deployment.stop()


asyncio.run(main())
