"""The challenge verifier."""
