"""Topic names, partitioning and connections. May import settings and events; never Faust or ClickHouse."""
