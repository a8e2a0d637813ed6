"""Writes the JSON that Grafana is provisioned from: python deploy/grafana/source/build.py [FOLDER]"""

import json
import sys
from pathlib import Path

from alerts import alerts
from dashboards import DASHBOARDS

if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1]
    builders = {f"dashboards/{build.__name__}.json": build for build in DASHBOARDS}
    for name, build in (builders | {"provisioning/alerting/rftbill.json": alerts}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(build(), indent=2) + "\n")
