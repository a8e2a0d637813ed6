"""A short run of the fault harness. `make chaos` is the long one."""

from chaos.run import run
from chaos.sources import FleetSource

PLAN = [
    "kill before-clickhouse",
    "stop before-proposal",
    "offsets reset",
    "kill amid-changelog-rows",
    "clickhouse kill",
    "stop before-changelog",
    "kill after-proposal",
    "broker kill",
    "kill before-commit",
    "join",
    "stop before-table-load",
]


def test_every_job_is_billed_to_the_cent_through_one_fault_of_each_family(private_servers, tmp_path):
    private_servers.start()
    outcome = run(private_servers, tmp_path / "run", FleetSource(seed=0), PLAN, seed=0)
    assert outcome.violations == []
    assert sorted(outcome.faults.elements()) == sorted(PLAN)
    assert outcome.total > 0
    assert outcome.counts["retired jobs revived"] > 0
