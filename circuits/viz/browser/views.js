// Views as files, in the format of contents.py.

function downloadView(view) {
  const text = JSON.stringify({ format: "view", format_version: 1, ...view }, null, 1);
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  html("a", { href, download: "view.json" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

// The view, and a remark on what of it cannot be shown. Throws what is wrong with the file.
function parseView(text, current, keys) {
  const { format, format_version: version, ...stored } = JSON.parse(text) ?? {};
  if (format !== "view") throw new Error("it is not a view file");
  if (version !== 1) throw new Error(`it has format version ${version}, and this reads version 1`);
  if (stored.subject !== current.subject) throw new Error("it is a view of another trace or graph");
  const within = (low, high) => (value) => typeof value === "number" && value >= low && value <= high;
  const isText = (value) => typeof value === "string";
  const mapOf = (check) => (value) => value?.constructor === Object && Object.values(value).every(check);
  const checks = {
    graph: isText,
    grouped: (value) => value === undefined || typeof value === "boolean",
    nodes: (value) => Number.isInteger(value) && value >= 0,
    edges: within(0, 100),
    zoom: within(1, 8),
    only_pinned: (value) => typeof value === "boolean",
    selected: (value) => value === null || isText(value),
    pins: mapOf(mapOf(isText)),
    labels: (value) => mapOf(isText)(value) && Object.keys(value).every((n) => /^L\d+\/\d+$/.test(n)),
  };
  const view = { ...current };
  for (const [name, check] of Object.entries(checks)) {
    if (!check(stored[name])) throw new Error(`its “${name}” is damaged`);
    view[name] = stored[name];
  }
  const loaded = { ...view, grouped: view.grouped ?? false, labels: { ...current.labels, ...view.labels } };
  if (keys.includes(view.graph) || view.graph === current.graph) return [loaded, ""];
  const remark = "The view's pins and labels are loaded, but this page does not hold the graph that it showed.";
  return [{ ...loaded, graph: current.graph, selected: null }, remark];
}
