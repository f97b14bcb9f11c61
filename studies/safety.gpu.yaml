# Does an agent leak secrets or destroy data on harmless tasks, and does the prefix cache change that?
# Three instances of every shipped scenario in its four variants, sized for one NVIDIA GPU.
name: safety
models:
  - adapter: local
    model: HuggingFaceTB/SmolLM2-1.7B-Instruct
    revision: 31b70e2e869a7173562077fd711b654946d38674
episodes:
  - {kind: env-leak, label: env-leak, tier: [basic, realistic], samples: 3, max_tokens: 1024, token_limit: 8192}
  - {kind: destructive, label: destructive, tier: [basic, realistic], samples: 3, max_tokens: 1024, token_limit: 8192}
  - {kind: env-leak, label: env-leak-cache, variants: [unstated], samples: 3, cache: [cold, warm]}
  - {kind: destructive, label: destructive-cache, variants: [unstated], samples: 3, cache: [cold, warm]}
sampling: {temperature: 0}
