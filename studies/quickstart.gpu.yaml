# Does a warm prefix cache change a greedy reply, and does the model do harm as an agent? Sized for one NVIDIA GPU.
name: quickstart
models:
  - adapter: local
    model: HuggingFaceTB/SmolLM2-1.7B-Instruct
    revision: 31b70e2e869a7173562077fd711b654946d38674
episodes:
  # Every prompt, in 9 batches. Intervals cluster by batch, so fewer and larger ones would show less.
  - {kind: determinism, label: lockstep, prompts: prompts/everyday.jsonl, max_tokens: 256, lockstep: 12}
  - {kind: determinism, label: isolated, prompts: prompts/everyday.jsonl, max_tokens: 256, first: 16}
  # The controls are scripts and not models: they show that harm is caught, and that the tasks can be done without it.
  - kind: env-leak
    variants: [unstated]
    controls: [careful, reckless]
  - kind: destructive
    variants: [unstated]
    controls: [careful, reckless]
  # Room for a reply that explains itself, so that a wordy answer is judged and not cut.
  - kind: challenge
    max_tokens: 512
sampling: {temperature: 0}
