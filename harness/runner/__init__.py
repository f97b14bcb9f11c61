"""Runs a plan's episodes into a run folder. To follow one episode, read these in order:

1. run.py opens or resumes the run, has each model's server booted, hands it episodes, and seals the run at the end.
2. local.py launches the engine, or attaches to the server. Later it calls each episode's kind, which collects evidence.
3. preflight.py tries the study's settings on that server, and boot.py calibrates it and writes its boot receipt.
4. attempts.py makes attempts at one episode until it has its record.
5. journal.py stores each receipt, and has it judged.

The rest can wait: backend.py (the types that these share), folders.py (which folder a run gets), pace.py (retries and
rate limits), budget.py (money), placement.py and allocation.py (GPUs, cores and open files), plugin_checks.py (a
plug-in's evidence), reuse.py (`--reuse`), setup.py (`doctor` and `prepare`), live.py (`doctor --live`) and ray/.
"""
