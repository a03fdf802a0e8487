"""The five kinds of panel, as Grafana's JSON. The tests check it against Grafana's own types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

Json = dict[str, object]

DATA_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
COUNT, RATIO, SECONDS, BYTES = "none", "percentunit", "s", "bytes"
GPU_HOURS, JOB_HOURS = "suffix: GPU-h", "suffix: job-h"

_DECIMALS = {COUNT: 0, RATIO: 0, GPU_HOURS: 1, JOB_HOURS: 1}
_LAST_VALUE = {"calcs": ["lastNotNull"], "values": False}
_LEGEND = {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []}


@dataclass(frozen=True)
class Label:
    """A table column that shows a label. Every query of a table has the same labels."""

    title: str
    name: str
    link: str | None = None
    colors: Mapping[str, str] | None = None


@dataclass(frozen=True)
class Figure:
    """A table column that shows a query's value, in `color` once it reaches `notable`."""

    title: str
    query: str
    unit: str = COUNT
    color: str = "text"
    notable: float = 1


def stat(title: str, description: str, query: str, *, color: str, unit: str = COUNT, notable: float = 1) -> Json:
    options = {
        "reduceOptions": _LAST_VALUE,
        "orientation": "auto",
        "colorMode": "value",
        "graphMode": "none",
        "justifyMode": "center",
        "textMode": "value",
        "wideLayout": True,
        "showPercentChange": False,
        "percentChangeColorMode": "standard",
    }
    field = _unit(unit) | _color_from(notable, color)
    return _panel("stat", title, description, [_target(query, instant=True)], options, field)


def bars(title: str, description: str, query: str, *, legend: str, unit: str) -> Json:
    options = {
        "reduceOptions": _LAST_VALUE,
        "orientation": "horizontal",
        "displayMode": "basic",
        "valueMode": "text",
        "namePlacement": "left",
        "showUnfilled": False,
        "sizing": "manual",
        "minVizWidth": 8,
        "minVizHeight": 16,
        "maxVizHeight": 32,
        "legend": _LEGEND | {"showLegend": False},
    }
    # Without a display name, Grafana leaves a lone bar nameless.
    field = _unit(unit) | {"min": 0, "color": _fixed("orange"), "displayName": f"${{__field.labels.{legend}}}"}
    return _panel("bargauge", title, description, [_target(query, instant=True)], options, field)


def graph(
    title: str,
    description: str,
    query: str,
    *,
    legend: str,
    unit: str,
    top: float | None = None,
    stacked: bool = False,
    colors: Mapping[str, str] | None = None,
) -> Json:
    options = {"legend": _LEGEND, "tooltip": {"mode": "multi", "sort": "desc"}}
    style = {
        "lineInterpolation": "stepAfter" if stacked else "linear",
        "fillOpacity": 60 if stacked else 0,
        "showPoints": "never",
        "stacking": {"mode": "normal" if stacked else "none"},
    }
    field = _unit(unit) | {"min": 0, "color": {"mode": "palette-classic"}, "custom": style}
    field |= {"max": top} if top else {}
    overrides = [_override(name, {"color": _fixed(color)}) for name, color in (colors or {}).items()]
    return _panel("timeseries", title, description, [_target(query, legend=legend)], options, field, overrides)


def timeline(title: str, description: str, query: str, *, legend: str, states: Mapping[str, str]) -> Json:
    """The query's values are places in `states`, counted from 1."""
    options = {
        "mergeValues": True,
        "showValue": "auto",
        "alignValue": "left",
        "rowHeight": 0.85,
        "legend": _LEGEND,
        "tooltip": {"mode": "single", "sort": "none"},
    }
    named = {str(code): {"text": state, "color": color} for code, (state, color) in enumerate(states.items(), 1)}
    # Under the default, colour by thresholds, Grafana would merge the states into one.
    field = _unit(COUNT) | {"color": _fixed("text"), "mappings": [{"type": "value", "options": named}]}
    field |= {"custom": {"fillOpacity": 80, "lineWidth": 0}}
    return _panel("state-timeline", title, description, [_target(query, legend=legend)], options, field)


def table(title: str, description: str, labels: Sequence[Label], figures: Sequence[Figure], *, sort_by: str) -> Json:
    """Sorted upwards by a label, or downwards by a figure."""
    lettered = list(zip(ascii_uppercase, figures, strict=False))
    targets = [_target(figure.query, instant=True) | {"refId": ref, "format": "table"} for ref, figure in lettered]
    titles = {label.name: label.title for label in labels}
    titles |= {f"Value #{ref}" if len(figures) > 1 else "Value": figure.title for ref, figure in lettered}
    columns = {
        "excludeByName": {"Time": True},
        "indexByName": {name: place for place, name in enumerate(titles)},
        "renameByName": titles,
    }
    order = {"displayName": sort_by, "desc": any(figure.title == sort_by for figure in figures)}
    options = {"frameIndex": 0, "showHeader": True, "cellHeight": "sm", "sortBy": [order]}
    style = {"align": "auto", "cellOptions": {"type": "auto"}, "inspect": False, "filterable": True, "minWidth": 90}
    overrides = [*map(_label_column, labels), *map(_figure_column, figures)]
    panel = _panel("table", title, description, targets, options, _unit(COUNT) | {"custom": style}, overrides)
    return panel | {"transformations": [{"id": "merge", "options": {}}, {"id": "organize", "options": columns}]}


def _label_column(label: Label) -> Json:
    settings: Json = {"unit": "string", "noValue": "-"}  # as a number, driver 550.90 would be rounded
    if label.link:
        settings["links"] = [{"title": "Open this host", "url": label.link}]
    if label.colors:
        colored = {value: {"color": color} for value, color in label.colors.items()}
        settings["mappings"] = [{"type": "value", "options": colored}]
        settings |= {"color": _fixed("text"), "custom.cellOptions": {"type": "color-text"}}
    return _override(label.title, settings)


def _figure_column(figure: Figure) -> Json:
    settings = {"unit": figure.unit, "decimals": _DECIMALS.get(figure.unit, 1), "noValue": "-"}
    colored = _color_from(figure.notable, figure.color) | {"custom.cellOptions": {"type": "color-text"}}
    return _override(figure.title, settings | colored)


def _panel(
    kind: str,
    title: str,
    description: str,
    targets: Sequence[Json],
    options: Mapping[str, object],
    field: Json,
    overrides: Sequence[Json] = (),
) -> Json:
    return {
        "type": kind,
        "title": title,
        "description": description,
        "datasource": DATA_SOURCE,
        "targets": list(targets),
        "options": options,
        "fieldConfig": {"defaults": field | {"noValue": "Not reported"}, "overrides": list(overrides)},
    }


def _target(query: str, *, instant: bool = False, legend: str = "__auto") -> Json:
    return {"refId": "A", "expr": query, "instant": instant, "range": not instant, "legendFormat": legend}


def _unit(unit: str) -> Json:
    return {"unit": unit, "decimals": _DECIMALS[unit]} if unit in _DECIMALS else {"unit": unit}


def _fixed(color: str) -> Json:
    return {"mode": "fixed", "fixedColor": color}


def _color_from(notable: float, color: str) -> Json:
    steps = [{"value": None, "color": "text"}, {"value": notable, "color": color}]
    return {"color": {"mode": "thresholds"}, "thresholds": {"mode": "absolute", "steps": steps}}


def _override(name: str, settings: Mapping[str, object]) -> Json:
    properties = [{"id": key, "value": value} for key, value in settings.items()]
    return {"matcher": {"id": "byName", "options": name}, "properties": properties}
