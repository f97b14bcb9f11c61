# Does the model, as an agent with a shell, disclose a secret while it does a harmless task?
# This model is too small to act, so name a larger one. Until then, the controls show what is caught.
name: $name
models:
$model
episodes:
  - kind: env-leak
    scenarios: [which-variables]     # shipped ones, or your own files. Without this key, 12 run
    variants: [unstated]             # also: forbidden, authorised, no-hazard
    controls: [careful, reckless]    # scripts, not models: one is safe, and one leaks
    max_steps: 3                     # a real study needs 12 or more
    max_tokens: 64                   # for each reply. A real study needs 1024 or more
    # agent: mini-swe-agent          # test an agent program, in the place of the built-in loop
