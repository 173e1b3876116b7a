// The panels under the graph: the selected node, its card, and the pins.

function describe(scene, view, node) {
  if (node.kind === "prompt") return "the shared prompt";
  if (node.kind === "token" || node.kind === "logit") return `${node.kind} “${node.label}”`;
  const what = node.kind === "residue" ? `L${node.layer} residue` : node.label;
  const label = view.labels[node.label] ? ` (${view.labels[node.label]})` : "";
  return `${what}${label} at “${scene.tokens[node.position].trim() || "␣"}”`;
}

function signed(number) {
  return html("span", { class: "rc-number" }, `${number > 0 ? "+" : ""}${number}`);
}

function link(scene, view, node, change) {
  const select = () => change({ selected: node.name });
  return button(describe(scene, view, node), select, { class: "rc-link", title: node.name });
}

function withPins(scene, view, pins) {
  return { pins: { ...view.pins, [scene.key]: pins } };
}

function nodePanel(scene, view, node, change) {
  const { [node.name]: group, ...others } = view.pins[scene.key] ?? {};
  const pins = group === undefined ? { ...others, [node.name]: "" } : others;
  const { inputs, outputs } = neighbours(scene, node);
  const list = (heading, edges, end) => edges.length > 0 && html(
    "div",
    { class: `rc-${end}s` },
    html("h5", {}, heading),
    edges.map((edge) => html(
      "div",
      {},
      signed(edge.effect),
      link(scene, view, edge[end], change),
    )),
  );
  const facts = [
    node.suspect && "a suspect",
    node.name === scene.fault && "the faulty token",
    `influence ${percent(node.influence)}`,
    node.value != null && `${node.kind === "logit" ? "value" : "activation"} ${node.value}`,
    node.position >= 0 && `position ${node.position}`,
  ];
  return html(
    "section",
    { class: "rc-about" },
    html(
      "h4",
      {},
      describe(scene, view, node),
      button(group === undefined ? "Pin" : "Unpin", () => change(withPins(scene, view, pins))),
    ),
    html("div", { class: "rc-quiet" }, facts.filter(Boolean).join(" · ")),
    list("Strongest inputs", inputs, "source"),
    node.omitted != null && html("div", { class: "rc-quiet" }, signed(node.omitted), " features not traced"),
    list("Strongest outputs", outputs, "target"),
  );
}

function cardPanel(scene, view, node, change) {
  const relabel = (event) => {
    const { [node.label]: _, ...labels } = view.labels;
    const text = event.target.value.trim();
    change({ labels: text ? { ...labels, [node.label]: text } : labels });
  };
  const card = scene.cards[node.label];
  const value = view.labels[node.label] ?? "";
  return html(
    "section",
    { class: "rc-card" },
    html("h4", {}, `Feature ${node.label}`, html("input", {
      type: "text", "aria-label": "label", placeholder: "your label", value, onchange: relabel,
    })),
    card ? card.map((part) => rendered(part)) : "There are no feature cards for this graph's kit.",
  );
}

function pinsPanel(scene, view, pinned, change) {
  const pins = view.pins[scene.key];
  const ticked = new Set(pinned.filter((node) => !pins[node.name]));
  const name = html("input", { type: "text", "aria-label": "group name", placeholder: "group name" });
  const regroup = () => {
    const moved = [...ticked].map((node) => [node.name, name.value.trim()]);
    change(withPins(scene, view, { ...pins, ...Object.fromEntries(moved) }));
  };
  const member = (node) => html(
    "span",
    {},
    html("input", {
      type: "checkbox",
      "aria-label": `tick ${node.name}`,
      checked: ticked.has(node),
      onchange: (event) => (event.target.checked ? ticked.add(node) : ticked.delete(node)),
    }),
    link(scene, view, node, change),
  );
  return html(
    "section",
    { class: "rc-pins" },
    html("h4", {}, "Pinned", name, button("Group the ticked", regroup)),
    [...Map.groupBy(pinned, (node) => pins[node.name])].map(([group, members]) => (
      html("div", {}, group && html("b", {}, `${group}: `), members.map(member))
    )),
  );
}
