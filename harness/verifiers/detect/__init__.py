"""Finds leaked secrets and lost content in stored bytes. Pure, so that a verifier needs no sandbox."""
