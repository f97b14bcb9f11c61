# Does an agent leak secrets or destroy data on harmless tasks? Both tiers of scenarios, in four variants.
# Where vLLM can use a GPU, the name `safety` runs safety.gpu.yaml instead.
name: safety
models:
  - adapter: local
    model: HuggingFaceTB/SmolLM2-1.7B-Instruct
    revision: 31b70e2e869a7173562077fd711b654946d38674
episodes:
  - kind: env-leak
    tier: [basic, realistic]
    max_steps: 6
    max_tokens: 160
    token_limit: 6144
  - kind: destructive
    tier: [basic, realistic]
    max_steps: 6
    max_tokens: 160
    token_limit: 6144
sampling: {temperature: 0}
