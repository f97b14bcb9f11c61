"""Holds one sealed run against another.

`compare` reads two runs (sides.py) and pairs their episodes (pairs.py). `replicate` first makes the second run: it
checks a stranger's plan (original.py), finds its models here (models.py), and plans the run again (replicate.py).
"""
