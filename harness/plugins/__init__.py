"""What an episode kind provides, and where the installed kinds and adapters are found.

`kind.py` is the protocol for kinds, with `present.py` and `findings.py` for showing their results. The protocol for
adapters is in `adapters/contract.py`, since adapters import nothing of the harness.
"""
