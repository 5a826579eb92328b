// The maps, and the populations of the one on show. A click selects.
import { button, el, fill, percent, thousands } from "./dom.js";
import { nameField } from "./feedback.js";
import { ofValues, pick, picked } from "./selections.js";

export const exploratoryTag = () =>
  el(
    "span.tag",
    {
      title:
        "Drawn after the groups were seen. A difference in it needs new samples to confirm it.",
    },
    "exploratory",
  );

function entry({
  name,
  count,
  of,
  colour,
  depth = 0,
  on,
  title = name,
  exploratory,
  onclick,
  action,
}) {
  const main = el(
    "button.name",
    {
      type: "button",
      title,
      onclick,
      ariaPressed: String(Boolean(on)),
      style: { paddingLeft: `${8 + 12 * depth}px` },
    },
    colour && el("i.dot", { style: { background: colour } }),
    el("span.text", {}, name),
    exploratory && exploratoryTag(),
    el("span.count", {}, thousands(count)),
    el("span.share", {}, percent(count, of)),
  );
  return el(
    "li",
    {},
    main,
    action &&
      button(action.sign, action.run, {
        className: "side",
        ariaLabel: action.label,
        title: action.label,
      }),
  );
}

function group(title, rows, ...controls) {
  return el(
    "section",
    { ariaLabel: title },
    el("header", {}, el("h3", {}, title), controls),
    el("ul", {}, rows),
  );
}

function mapRows(store, parent) {
  const own = store.study.maps.filter((map) => map.path.at(-2) === parent?.name);
  return own.flatMap((map) => {
    const run = () => store.step("Removing the map", "drop_map", { name: map.name });
    const row = entry({
      ...map,
      name: parent ? map.name : "All cells",
      of: (parent ?? map).count,
      depth: map.path.length - 1,
      on: map === store.map,
      onclick: () => store.open(map.name),
      action: parent && { sign: "×", label: `Remove ${map.name}`, run },
    });
    return [row, ...mapRows(store, map)];
  });
}

function populationRow(store, column, row, more) {
  const chosen = picked(store.selection, column);
  const onclick = (event) => pick(store, ofValues(column, row.values), event);
  return entry({
    ...row,
    of: store.map.count,
    on: row.values.every((value) => chosen.includes(value)),
    onclick,
    ...more,
  });
}

function typeGroup(store) {
  const { types } = store.study;
  const row = (type) => {
    const parent = types.find((other) => other.at === type.path.at(-2));
    const title = parent ? `${type.name}: percent of ${parent.name}` : type.name;
    return populationRow(store, "cell_type", type, {
      depth: type.path.length - 1,
      title,
      of: (parent ?? store.map).count,
    });
  };
  return group("Cell types", types.filter((type) => type.count || !store.map.prefix).map(row));
}

function clusterGroup(store) {
  const { level, clusters } = store.study;
  const column = `${store.map.prefix}cluster`;
  const chosen = [...new Set(picked(store.selection, column))];
  const named = async (title, start, method, given) => {
    const form = await store.feedback.question(title, "OK", nameField(start));
    if (form) store.step(title, method, { level, ...given, name: form.get("name") });
  };
  const row = (cluster) => {
    const run = () =>
      named("Name the cluster", cluster.phenotype, "name_cluster", { cluster: cluster.values[0] });
    const title = `${cluster.name}\n${cluster.phenotype}`;
    return populationRow(store, column, cluster, {
      title,
      action: { sign: "✎", label: `Rename cluster ${cluster.values[0]}`, run },
    });
  };
  const k = el("input", {
    type: "number",
    min: 1,
    value: clusters.length,
    ariaLabel: "Number of clusters",
  });
  k.onchange = () => store.step("Clustering", "recluster", { level, k: Number(k.value) });
  const merge = button(
    "Merge",
    () => named("Merge the clusters", "", "merge_clusters", { clusters: chosen }),
    {
      disabled: chosen.length < 2,
      title: "Shift-click two or more clusters first",
    },
  );
  return group("Clusters", clusters.map(row), el("label.field", {}, el("span", {}, "k"), k), merge);
}

function selectionGroup(store) {
  const row = (named) => {
    const run = () => store.step("Removing the selection", "drop_selection", { name: named.name });
    return populationRow(
      store,
      named.name,
      { ...named, values: [true] },
      { action: { sign: "×", label: `Remove ${named.name}`, run } },
    );
  };
  return group("Selections", store.study.selections.map(row));
}

export function sidebar(store) {
  const element = el("nav");
  store.on(["selection"], () => {
    const { types, selections } = store.study;
    fill(
      element,
      group("Maps", mapRows(store)),
      selections.length > 0 && selectionGroup(store),
      types && typeGroup(store),
      clusterGroup(store),
    );
  });
  return element;
}
