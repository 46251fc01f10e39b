"""Starting local jobs from a process that has done the imports already.

Snakemake runs `python -m lamina.steps`, and `client` hands that job to the server in `__main__`. The server gets a
process from multiprocessing's fork server, which has imported `preload`, and `job` gives it what a new one would have.
The client stands in for the job until it ends. If the job cannot be forked, the client runs the step itself.
"""
