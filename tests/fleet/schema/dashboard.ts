// Grafana's Dashboard type leaves panel options open. This closes them with each panel's own published types.
import type * as schema from "@grafana/schema";
import type * as bargauge from "@grafana/schema/dist/esm/raw/composable/bargauge/panelcfg/x/BarGaugePanelCfg_types.gen";
import type * as stat from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type * as timeline from "@grafana/schema/dist/esm/raw/composable/statetimeline/panelcfg/x/StateTimelinePanelCfg_types.gen";
import type * as table from "@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen";
import type * as timeseries from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";

// JSON spells an enum as its string.
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;

type Panel<Type, Options, Custom = never> = Omit<schema.Panel, "type" | "options" | "fieldConfig"> & {
  type: Type;
  options: Options;
  fieldConfig: {
    defaults: Omit<schema.FieldConfig, "custom"> & { custom?: Custom };
    overrides: schema.FieldConfigSource["overrides"];
  };
};

// These keys are the Prometheus data source's, and the package has no types for it.
type Annotation = schema.AnnotationQuery & Record<"expr" | "step" | "titleFormat" | "textFormat" | "tagKeys", string>;

export type Dashboard = Json<
  Omit<schema.Dashboard, "panels" | "annotations"> & {
    annotations: { list: Annotation[] };
    panels: Array<
      | schema.RowPanel
      | Panel<"bargauge", bargauge.Options>
      | Panel<"stat", stat.Options>
      | Panel<"state-timeline", timeline.Options, timeline.FieldConfig>
      | Panel<"table", table.Options, table.FieldConfig>
      | Panel<"timeseries", timeseries.Options, timeseries.FieldConfig>
    >;
  }
>;
