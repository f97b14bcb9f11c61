"""Answers as mathematical values: numbers in prose, and LaTeX in a box."""
