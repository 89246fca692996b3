"""A Ray of the study's own on the nodes of a Slurm allocation, which strangers may share.

`ray symmetric-run` will not do: it listens on fixed ports, refuses a node on which anyone runs Ray,
and ends with `ray stop`, which would end the user's other jobs there.
"""
