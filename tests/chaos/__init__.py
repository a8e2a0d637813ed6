"""The fault harness: real servers and workers, seeded faults, and a fleet that knows its true bill.

`run` ties it together. `feed` sends a `sources` stream unkindly, `faults` strike the servers and the `crew`
of workers, and `checks` judges the views. `launcher` starts a worker with traps in it, and with `sabotage`.
"""
