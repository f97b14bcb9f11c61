"""The verifier of env-leak and destructive episodes.

Start at `judge`. It rebuilds the `conversation` from a receipt, `harm` finds what the commands did, and `outcome` turns
both into a status. The searches through stored bytes are in `verifiers.detect`.
"""
