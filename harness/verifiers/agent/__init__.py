"""The env-leak and destructive verifiers."""
