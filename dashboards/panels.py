"""The kinds of panel. Each takes a title, then a description. Queries are keyed by their legend."""

from collections.abc import Mapping
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Self, TypeVar

from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import dashboard as parts
from grafana_foundation_sdk.builders import prometheus, stat, statetimeline, table, timeseries
from grafana_foundation_sdk.cog import builder, variants
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model

PROMETHEUS = common.DataSourceRef("prometheus", "${prometheus}")
CLICKHOUSE = common.DataSourceRef("grafana-clickhouse-datasource", "${clickhouse}")
RATIO, DOLLARS = "percentunit", "currencyUSD"

Queries = Mapping[str, str]
Panel = timeseries.Panel | stat.Panel | statetimeline.Panel | table.Panel
_Drawn = TypeVar("_Drawn", timeseries.Panel, stat.Panel, statetimeline.Panel)

# An arm or an outcome has one colour on every panel.
_COLOURS = {
    "baseline": "blue",
    "candidate": "orange",
    "shadow": "purple",
    "win": "green",
    "loss": "red",
    "unscored": "yellow",
}


def lines(title: str, description: str, unit: str, queries: Queries) -> timeseries.Panel:
    legend = options.VizLegendOptions().show_legend(True).display_mode(common.LegendDisplayMode.LIST)
    tooltip = options.VizTooltipOptions().mode(common.TooltipDisplayMode.MULTI)
    panel = (
        _filled(timeseries.Panel(), title, description, queries)
        .unit(unit)
        .axis_soft_min(0)
        .legend(legend.placement(common.LegendPlacement.BOTTOM))
        .tooltip(tooltip.sort(common.SortOrder.DESCENDING))
    )
    if any("{{arm}}" in name or "{{outcome}}" in name for name in queries):
        for name, colour in _COLOURS.items():
            panel.override_by_name(name, [coloured(colour)])
    return panel


def stacked(title: str, description: str, unit: str, queries: Queries) -> timeseries.Panel:
    stacking = options.StackingConfig().mode(common.StackingMode.NORMAL)
    return lines(title, description, unit, queries).stacking(stacking).fill_opacity(40)


def figure(title: str, description: str, unit: str, query: str, red_from: float | None = None) -> stat.Panel:
    """One number, as of the end of the time range."""
    steps = [model.Threshold(None, "text"), *([] if red_from is None else [model.Threshold(red_from, "red")])]
    return (
        _filled(stat.Panel(), title, description, {title: query}, instant=True)
        .unit(unit)
        .no_value("unknown")
        .reduce_options(options.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(parts.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .color_mode(common.BigValueColorMode.VALUE)
        .graph_mode(common.BigValueGraphMode.NONE)
    )


def words(title: str, description: str, legend: str, query: str) -> stat.Panel:
    """A series' labels in place of its value."""
    panel = figure(title, description, "none", query).targets([_promql("A", legend, query, instant=True)])
    return panel.text_mode(common.BigValueTextMode.NAME)


def timeline(
    title: str, description: str, queries: Queries, colours: Mapping[str, str]
) -> statetimeline.Panel:
    """For a query from `promql.numbered`, with `colours` in the same order."""
    meanings = {
        str(number): model.ValueMappingResult(name.replace("_", " "), colour, index=number)
        for number, (name, colour) in enumerate(colours.items(), 1)
    }
    return (
        _filled(statetimeline.Panel(), title, description, queries)
        .mappings([model.ValueMap(meanings)])
        # Under the default scheme, thresholds, the panel would band the values before it maps them.
        .color_scheme(parts.FieldColor().mode(model.FieldColorModeId.FIXED))
        .merge_values(True)
        .fill_opacity(80)
    )


def stored(title: str, description: str, sql: str, units: Mapping[str, str]) -> table.Panel:
    """A table from ClickHouse. `units` are by column."""
    panel = table.Panel().title(title).description(description).datasource(CLICKHOUSE).unit("short")
    for column, unit in units.items():
        panel.override_by_name(column, [model.DynamicConfigValue("unit", unit)])
    return panel.with_target(_Sql(sql))


def coloured(colour: str) -> model.DynamicConfigValue:
    return model.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": colour})


def _filled(panel: _Drawn, title: str, description: str, queries: Queries, instant: bool = False) -> _Drawn:
    for ref, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False):
        panel.with_target(_promql(ref, legend, query, instant))
    return panel.title(title).description(description).datasource(PROMETHEUS)


def _promql(ref: str, legend: str, query: str, instant: bool) -> prometheus.Dataquery:
    target = prometheus.Dataquery().ref_id(ref).expr(query).legend_format(legend)
    return target.instant() if instant else target.range()


@dataclass
class _Sql(variants.Dataquery, builder.Builder[variants.Dataquery]):
    """The SDK has no builder for the ClickHouse plugin."""

    text: str

    def build(self) -> Self:
        return self

    def to_json(self) -> dict[str, object]:
        return {"refId": "A", "editorType": "sql", "queryType": "table", "format": 1, "rawSql": self.text}
