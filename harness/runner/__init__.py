"""Runs a plan's episodes into a run folder. To follow one episode, read these in order:

1. run.py opens or resumes the run, and seals it at the end.
2. scheduler.py boots each model's server, and hands it episodes.
3. boot.py calibrates that server, and writes down what it is in a boot receipt.
4. attempts.py makes attempts at one episode until it has its record.
5. local.py calls the episode's kind, which collects the evidence.
6. journal.py stores each receipt, and has it judged.

The rest can wait: backend.py (the types that these share), preflight.py (a hosted model's boot), pace.py (retries and
rate limits), budget.py (money), allocation.py (GPUs, cores and open files), setup.py (`doctor` and `prepare`) and ray/.
"""
