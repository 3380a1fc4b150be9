"""Times what an operator waits for, and control's own jobs, on a store of the usual size and of ten times it.

python -m benchmarks.admin FOLDER [--rows 1000000] [PART ...]

The two stores are generated in FOLDER, where later runs find them.
"""
