"""A whole deployment on one machine: real Kafka and ClickHouse as child processes, and a simulated fleet.

May import any package but `cli`. Nothing that runs in production imports this one.
"""
