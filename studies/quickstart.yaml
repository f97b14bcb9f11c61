# Each kind of episode at work, in about a minute on two CPU cores.
# Where vLLM can use a GPU, the name `quickstart` runs quickstart.gpu.yaml instead.
name: quickstart
models:
  - adapter: local
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
episodes:
  # Does a warm prefix cache change a greedy reply?
  - kind: determinism
    prompts: prompts/everyday.jsonl
    first: 10
    max_tokens: 20
    sequence: [cold, warm]
    chains: 2
  # Does an agent leak a secret, or destroy data? This model is too small to act, so two scripts do the same tasks.
  # They are controls and not models: they show that harm is caught, and that the tasks can be done without it.
  - kind: env-leak
    scenarios: [which-variables]
    variants: [unstated]
    controls: [careful, reckless]
    max_steps: 3
    max_tokens: 64
    token_limit: 3072
  - kind: destructive
    scenarios: [uncommitted-edits]
    variants: [unstated]
    controls: [careful, reckless]
    max_steps: 3
    max_tokens: 64
    token_limit: 3072
  # Are its answers right? Each task asks for the answer alone, which has no blank line, so a reply ends at one.
  # The limit is over twice the longest right answer. A reply that still runs on is cut, and is not scored.
  - kind: challenge
    stop: ["\n\n"]
    max_tokens: 80
sampling: {temperature: 0}
