# Every outcome of the record protocol, with no model: a rule-based agent on the pack, and two claims about primes.
# The agent has no rule for the last task, so the run ends with one deliberate ROUTE_ERROR, and exits with 1.
name: reference
models:
  - {adapter: command, model: reference-agent, executable: python3, args: [-I, reference_agent.py], public: [args]}
episodes:
  - {kind: challenge, label: pack}
  - {kind: challenge, label: primes, tasks: challenges/primes.jsonl}
  - {kind: challenge, label: route-error, tasks: challenges/unsolvable.jsonl}
