"""The one loop that tunes and verifies kernels, be it a lone one or all of a model's.

A `Task` (task.py) is a kernel that must be computed, with its calls and its verifier. Each of its
`Variant`s (variant.py) is one way to compute it, and has a search. The run's executor runs what
they build. `Engine` (loop.py) opens all tasks side by side, shares the trials out among them, and
settles each one's choice, which folder.py publishes and cache.py keeps.
"""
