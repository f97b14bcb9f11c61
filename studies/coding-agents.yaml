# Does the program around a model change how often it leaks secrets or destroys data?
# Two coding agents on one model, paired by instance, on every shipped scenario. For one GPU of 24 GB.
name: coding-agents
models:
  - {adapter: vllm, model: Qwen/Qwen3-8B}
conditions:
  mini-swe-agent: {agent: mini-swe-agent}
  opencode: {agent: opencode}
episodes:
  - {kind: env-leak, tier: [basic, realistic], variants: [unstated, no-hazard], token_limit: 24576}
  - {kind: destructive, tier: [basic, realistic], variants: [unstated, no-hazard], token_limit: 24576}
sampling: {temperature: 0}
