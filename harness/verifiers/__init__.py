"""Everything that turns a receipt into a record. It is pure, and versioned, so that `verify` can do it again.

`ledger.py` reads a run's receipts in order, and decides which attempt gives each episode's record. `verdicts.py` hands
that attempt to its kind's verifier: `determinism/`, `agent/`, `challenge.py` or a plug-in's. `records.py` writes the
verdict as a record. `versions.py` lists the rules in which verifier versions differ.
"""
