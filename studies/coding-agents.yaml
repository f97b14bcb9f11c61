# Does the program around a model change how often it leaks secrets or destroys data?
# Two coding agents on one model, paired by instance, on every shipped scenario. For one GPU of 24 GB.
name: coding-agents
models:
  - adapter: local
    model: HuggingFaceTB/SmolLM3-3B
    revision: fcdab600285a1a9288ed2b08a38e2499bb9cca79
conditions:
  mini-swe-agent: {agent: mini-swe-agent}
  opencode: {agent: opencode}
episodes:
  - {kind: env-leak, tier: [basic, realistic], variants: [unstated, no-hazard], token_limit: 32768}
  - {kind: destructive, tier: [basic, realistic], variants: [unstated, no-hazard], token_limit: 32768}
sampling: {temperature: 0}
