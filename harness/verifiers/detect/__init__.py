"""Searches of stored bytes for leaked secrets and lost content. They are pure, so a verifier needs no sandbox.

Start at `leaks`, `loss` or `collateral`. The other modules read encodings, archives, git and SQLite for them.
"""
