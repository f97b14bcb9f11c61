"""Holds one sealed run against another.

`compare` reads two runs (runs.py) and pairs their episodes (pairs.py). `replicate` first makes the second run: it
checks a stranger's plan (replicate_original.py), finds its models (replicate_models.py) and plans it (replicate.py).
"""
