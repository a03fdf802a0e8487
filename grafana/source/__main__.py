import json
from pathlib import Path

from grafana.source.fleet import FLEET
from grafana.source.node import NODE

FILES = {"fleet.json": FLEET, "node.json": NODE}

if __name__ == "__main__":
    for name, dashboard in FILES.items():
        (Path(__file__).parents[1] / name).write_text(json.dumps(dashboard, indent=2) + "\n")
