"""The run format: what a run folder holds, and how it is written and read. Nothing here judges anything.

Start with `folder.py`, which lists the files. `plan.py` and `receipts.py` define what is in them, and `canonical.py`
says how they are hashed.
"""
