"""What goes around the panels: the grid, variables, annotations and links."""

from collections.abc import Iterator, Sequence
from itertools import count

from grafana.source.panels import DATA_SOURCE, Json

GRID_WIDTH = 24

Line = tuple[int, Sequence[Json]]  # a height, and the panels that share the width equally


def dashboard(
    *,
    uid: str,
    title: str,
    description: str,
    since: str,
    host: Json,
    link: Json,
    sections: dict[str, Sequence[Line]],
    annotations: Sequence[Json] = (),
) -> Json:
    source = {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus", "refresh": 1}
    return {
        "uid": uid,
        "title": title,
        "description": description,
        "tags": ["gpuwatch"],
        "schemaVersion": 39,
        "editable": True,
        "graphTooltip": 1,  # one crosshair over all graphs
        "refresh": "1m",
        "time": {"from": f"now-{since}", "to": "now"},
        "timezone": "browser",
        "links": [link],
        "templating": {"list": [source, host]},
        "annotations": {"list": list(annotations)},
        "panels": [{"id": number} | panel for number, panel in zip(count(1), _lay_out(sections))],
    }


def host_variable(*, many: bool) -> Json:
    variable: Json = {
        "type": "query",
        "name": "host",
        "label": "Host",
        "datasource": DATA_SOURCE,
        "query": "label_values(gpuwatch_build_info, instance)",
        "refresh": 2,  # with the time range
        "sort": 7,  # gpu-2 before gpu-10
        "multi": many,
        "includeAll": many,
    }
    # A pattern rather than the list, so that "All" takes in a host that has never answered.
    return variable | ({"allValue": ".+", "current": {"text": "All", "value": "$__all"}} if many else {})


def link_to(title: str, uid: str) -> Json:
    return {
        "type": "link",
        "title": title,
        "url": f"/d/{uid}?${{datasource:queryparam}}",
        "icon": "dashboard",
        "tooltip": "",
        "tags": [],
        "asDropdown": False,
        "includeVars": False,
        "keepTime": True,
        "targetBlank": False,
    }


def annotation(name: str, color: str, query: str, *, title: str, text: str, tags: Sequence[str]) -> Json:
    """Grafana reads `text` as HTML, so whatever a user chose belongs in `tags`."""
    return {
        "name": name,
        "datasource": DATA_SOURCE,
        "enable": True,
        "iconColor": color,
        "expr": query,
        "step": "30s",
        "titleFormat": title,
        "textFormat": text,
        "tagKeys": ",".join(tags),
    }


def _lay_out(sections: dict[str, Sequence[Line]]) -> Iterator[Json]:
    top = 0
    for title, lines in sections.items():
        heading: Json = {"type": "row", "title": title, "collapsed": False, "panels": []}
        for height, panels in [(1, [heading]), *lines]:
            width = GRID_WIDTH // len(panels)
            for place, panel in enumerate(panels):
                yield panel | {"gridPos": {"x": place * width, "y": top, "w": width, "h": height}}
            top += height
