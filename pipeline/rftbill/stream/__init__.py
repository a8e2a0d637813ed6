"""The worker: Faust agents that fold events into per-job tables and issue charges. May import all but cli.

`app` has the agents and `partition` what they do. `flush` makes it durable and `settle` decides charges.
`ownership` takes partitions over, and `table` is what it loads. `runtime` holds every private call into
Faust and aiokafka. docs/guarantees.md says why it is right.
"""
