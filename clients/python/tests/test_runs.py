import asyncio
import itertools
import json
import subprocess
import threading

import pytest
from cluster import IMAGE, ROOT, eventually, plain_environment
from scripted_model import SOLVE, solve

from slotpool import AsyncPool, Pool, SlotpoolError


def test_what_is_announced_is_started_ahead_and_then_taken(cluster, pool, tasks):
    def warm():
        return cluster.node_metric("warm_sandboxes")

    def hits():
        return cluster.node_metric(r'start_seconds_count\S*warm="true"')

    eventually(lambda: warm() == 0)
    before, config = hits(), {"agent": {"kind": "oracle"}}
    pool.announce(tasks[:1], config)
    pool.announce_sandboxes(IMAGE, 1, workdir="/announced", memory_mib=64, announcement_id="mine")
    eventually(lambda: warm() == 2)

    run = pool.submit(tasks[:1], config)
    assert [rollout.reward for rollout in run.results()] == [1]
    pool.withdraw()
    with pool.sandbox(IMAGE, workdir="/announced", memory_mib=64):
        pool.withdraw("mine")
    assert hits() == before + 2


def test_an_announcement_holds_no_variables_and_ends_with_its_pool(cluster, tasks):
    def kept():
        script = "local all = {} for i, key in ipairs(redis.call('KEYS', '*:announcement:*')) do "
        script += "all[i] = redis.call('HGET', key, 'body') end return all"
        command = [
            "redis-cli",
            "-h",
            "127.0.0.1",
            "-p",
            str(cluster.redis_port),
            "EVAL",
            script,
            "0",
        ]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()

    with Pool(cluster.url, cluster.key) as pool:
        pool.announce(tasks, requires={"nodeId": "nobody"})
        pool.announce_sandboxes(IMAGE, 1, env={"KEY": "hush"})
        [body] = kept()
        assert "sandbox" not in json.loads(body)["prospects"][0]
        with pytest.raises(SlotpoolError, match="must name a task"):
            pool.announce([])
        with pytest.raises(SlotpoolError, match="rollouts"):
            pool.announce(tasks, rollouts=0)
    assert kept() == []


def test_groups_come_once_with_their_tokens_and_resume_after_a_restart(cluster, tasks, model):
    model.script = lambda messages: "No." if "write-too" in str(messages) else solve(messages)

    async def before():
        async with AsyncPool(cluster.url, cluster.key) as pool:
            run = await pool.submit(tasks, model.config(), rollouts=2, run_id="resumed")
            async for group in run.groups():
                return group

    first = asyncio.run(before())
    with Pool(cluster.url, cluster.key) as pool:
        run = pool.submit(tasks, model.config(), rollouts=2, run_id="resumed")
        groups = {each.task_name: each for each in [first, *run.groups(first.cursor)]}
        assert [each.task_name for each in run.groups()] == list(groups)
        assert run.counts()["rollouts"]["delivered"] == 4
        assert run.status().state == "finished"
        assert "resumed" in [status.id for status in pool.runs()]

    assert {name: group.rewards for name, group in groups.items()} == {
        "write": [1, 1],
        "write-too": [0, 0],
    }
    [segment] = groups["write"].rollouts[0].segments
    sampled = bytes(t for t, mask in zip(segment.tokens, segment.loss_mask, strict=True) if mask)
    assert sampled.decode() == f"{SOLVE}\nDone.\n"
    assert bytes(segment.tokens[: segment.prompt_length]).endswith(b"<assistant>")


def test_groups_that_were_read_ahead_lose_their_stale_rollouts(pool, tasks, model):
    model.script = lambda _: "No."
    run = pool.submit(tasks, model.config(), policy_version=1)
    assert len(list(run.groups())) == 2
    groups = run.groups()
    assert len(next(groups).rollouts) == 1
    pool.run(run.id).announce_policy(2, drop_before=2)
    assert [(group.rollouts, group.stale) for group in groups] == [((), 1)]


@pytest.mark.long
def test_an_announced_policy_reaches_a_rollout_under_way(pool, tasks, model):
    called, announced = threading.Event(), threading.Event()

    def script(messages):
        called.set()
        announced.wait(60)
        return "```bash\nsleep 0.2\n```" if len(messages) < 24 else "Done."

    model.script = script
    run = pool.submit(tasks[:1], model.config(), policy_version=3)
    assert called.wait(60)
    assert run.announce_policy(4)["version"] == 4
    announced.set()
    with pytest.raises(SlotpoolError) as caught:
        run.announce_policy(2)
    assert caught.value.code == "conflict"
    [group] = run.groups()
    calls = group.rollouts[0].sample.calls
    assert (calls[0].policy_version, calls[-1].policy_version) == (3, 4)
    assert group.rollouts[0].policy_version == 3


def test_a_dataset_by_name_gives_results_and_their_files(pool, dataset, tmp_path):
    run = pool.submit(pool.load_dataset("tiny", only=["write"]), {"agent": {"kind": "oracle"}})
    [rollout] = run.results()
    assert (rollout.task_name, rollout.reward, rollout.failure) == ("write", 1, None)
    run.download(rollout, tmp_path)
    assert (tmp_path / "verifier/reward.txt").read_text() == "1\n"


def test_a_broken_task_is_named_or_skipped(pool, tmp_path):
    (tmp_path / "good.yaml").write_text("description: Hi\nrun_tests: id\nexpected_output: x")
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad/task.toml").write_text("[")
    with pytest.raises(SlotpoolError, match=r"skip_broken=True\.\nbad: "):
        pool.upload_tasks(tmp_path)
    assert [task["name"] for task in pool.upload_tasks(tmp_path, skip_broken=True)] == ["good"]


def test_a_run_is_exported_for_fine_tuning_by_reward(pool, cluster, tasks, model, tmp_path):
    firsts = iter([SOLVE, "No.", 403])
    model.script = lambda messages: "Done." if len(messages) > 2 else next(firsts)
    run = pool.submit(tasks[:1], model.config(), rollouts=3)
    [group] = run.groups()
    assert set(group.rewards) == {1, 0, None}

    def export(*flags):
        command = ["node", ROOT / "dist/cli.js", "runs", "export", run.id, tmp_path / "sft.jsonl"]
        env = {"SLOTPOOL_SCHEDULER": cluster.url, "SLOTPOOL_API_KEY": cluster.key}
        subprocess.run([*command, *flags], env={**plain_environment(), **env}, check=True)
        return [json.loads(line) for line in (tmp_path / "sft.jsonl").read_text().splitlines()]

    [line] = export()
    assert [m["content"] for m in line["messages"] if m["role"] == "assistant"] == [SOLVE, "Done."]
    assert sorted(line["reward"] for line in export("--min-reward", "0")) == [0, 1]


def test_a_server_without_token_ids_fails_the_stream(pool, tasks, model):
    config = model.config()
    config["agent"]["model"]["dialect"] = "vllm"
    run = pool.submit(tasks[:1], config)
    with pytest.raises(SlotpoolError, match="return_token_ids"):
        list(run.groups())
    assert run.status().stop_reason.code == "tokens_unavailable"


@pytest.mark.long
def test_the_first_differing_group_ends_a_run_and_the_rest_is_counted(pool, tasks, model):
    firsts = itertools.cycle([SOLVE, "No."])
    model.script = lambda messages: "Done." if len(messages) > 2 else next(firsts)
    run = pool.submit(tasks * 10, model.config(), rollouts=4, keep=3, differing_groups=1)
    [group] = run.groups()
    assert (len(group.rewards), set(group.rewards)) == (3, {0, 1})
    counts = run.counts()
    assert (counts["groups"]["delivered"], sum(counts["groups"].values())) == (1, 20)
    assert len(list(run.results())) == 80
