"""Boots engines and runs a plan's episodes into a run folder. Start at run.py, and then read scheduler.py."""
