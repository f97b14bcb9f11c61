# In vLLM's batch-invariant mode, does the cache or load still change a reply? The attention backend can decide that:
# see docs/measurements.md.
# The engine_settings table gives each setting's rate and its cost in time. For one GPU of 24 GB.
name: batch-invariant
models:
  - adapter: vllm
    model: Qwen/Qwen3-8B
    engine_settings:
      default: {}
      batch-invariant: {batch_invariant: true}
      no-prefix-cache: {prefix_caching: false}
episodes:
  - {kind: determinism, label: cache, first: 60, max_tokens: 256}
  - {kind: determinism, label: load, first: 60, max_tokens: 256, contrast: load, batch: 16}
sampling: {temperature: 0}
