"""Judges that run an ONNX bundle on this machine, each in a process of its own.

judge.py      the proxy's side: sends jobs, and replaces a worker that dies or falls silent
worker.py     the other side: loads the model and serves it
pipes.py      how the worker takes orders and gives reports
plans.py      a job becomes asks, and their answers become a reading
scheduler.py  which asks go to the model next, and which are answered from the cache
"""
