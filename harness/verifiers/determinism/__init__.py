"""The determinism verifier. `judge.py` gives the verdict, from the proven `conditions` and what `compare` finds."""
