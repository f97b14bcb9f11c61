"""The determinism verifier."""
