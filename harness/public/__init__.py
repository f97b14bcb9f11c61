"""Reproducible LLM studies that leave evidence anyone can check."""
