"""The throw-away sandbox in which an agent's commands run.

Start at `box`, which opens one and runs commands in it. `program` runs a whole agent program in one. `tools` installs
its programs, `rootfs` and `launch` start bubblewrap with them, and `inside` is the supervisor that observes each
command from within.
"""
