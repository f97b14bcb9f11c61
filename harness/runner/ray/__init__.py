"""The Ray backend, imported only with `--ray`. It places a worker for each replica, and forwards calls to it.

The process that runs the study is the driver, and it alone writes the run. On the driver, cluster.py joins the cluster
and picks nodes, and backend.py makes the scheduler's calls. On a node, actor.py and worker.py answer them with a
`LocalReplica`.
"""
