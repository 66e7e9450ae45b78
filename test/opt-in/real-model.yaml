# The settings of scripts/real-model, which adds the model and the length of its replies.
dataset: examples/tasks
output_dir: outputs/real-model
n_trajs: 1
workers: 1
terminal_env:
  model:
    # Given, so that no key from the environment is sent.
    api_key: none
    model_config_dict:
      temperature: 0.7
      seed: 1
  agent:
    max_total_tokens: 8192
    max_iteration: 3
    max_parallel_tool_calls: 2
  runtime:
    env_type: docker
