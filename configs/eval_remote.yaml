# The agent runs in this process, so a model on localhost works. Its sandboxes are on a pool.
#
#   slotpool eval --config eval_remote dataset=./tasks terminal_env.model.model_type=Qwen/Qwen3-32B
#
# There are no task_timeouts here: a limit written in a config beats the task's own.

terminal_env:
  model:
    # With no url, the platform's usual address: http://localhost:30000/v1 for sglang.
    model_platform: sglang
    model_type: Qwen/Qwen3-8B

  agent:
    agent: train_agent
    prompt: sys_prompt_base
    max_total_tokens: 28672
    max_completion_tokens: 4096
    max_iteration: 30
    thinking: true

  runtime:
    env_type: remote_docker
    # The pool's key is read from SLOTPOOL_API_KEY.
    scheduler_url: ${oc.env:SLOTPOOL_SCHEDULER,http://127.0.0.1:8000}

  env:
    reward_fn: pass_ratio

n_trajs: 8
# Tasks at a time; null fills the pool.
workers: 3

dataset: seta-env-v2
output_dir: outputs/eval
experiment_name: eval
