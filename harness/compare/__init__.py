"""Holds a sealed run against another, or against a model's weights.

`compare` reads two runs and pairs their episodes (pairs.py). `replicate` first makes the second run: it checks
a stranger's plan (replicate_original.py), finds its models (replicate_models.py) and plans it (replicate.py).
`audit` checks the run likewise, then finds the weights and scores replies under them (audit.py).
Both sort their options by model (model_options.py).
"""
