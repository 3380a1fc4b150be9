"""Times what users wait for in judging and in regression cases, through real processes.

    python -m benchmarks.judging [commands] [service] [backlog] [peers] [--sizes 1 1000 10000]

A size is a number of cases, labels, dialogs or queued samples. The models are scripted, and answer at once.
Commands are timed by GNU time. The part `peers` runs only by name, after `.ci/install-eval-peers`.
"""
