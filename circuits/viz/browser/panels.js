// The panels beside the graph: the selected node, its card, and the pins.
// Their fields are made once, so that no redrawing can take away what is being typed.

function meaningOf(scene, view, node) {
  return node.kind === "feature" ? view.labels[node.label] ?? scene.meanings[node.label] : undefined;
}

function describe(scene, view, node) {
  if (node.kind === "prompt") return "the shared prompt";
  if (node.kind === "token" || node.kind === "logit") return `${node.kind} “${node.label}”`;
  const what = node.kind === "residue" ? `L${node.layer} residue` : node.label;
  const meaning = meaningOf(scene, view, node);
  const label = meaning && meaning !== "unclear" ? ` (${meaning})` : "";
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

function nodeHeading(scene, view, node, change) {
  const { [node.name]: group, ...others } = view.pins[scene.key] ?? {};
  const pins = group === undefined ? { ...others, [node.name]: "" } : others;
  const facts = [
    node.suspect && "a suspect",
    node.name === scene.fault && "the faulty token",
    `influence ${percent(node.influence)}`,
    node.kind !== "logit" && `effect ${node.effect > 0 ? "+" : ""}${node.effect}`,
    node.value != null && `${node.kind === "feature" ? "activation" : "value"} ${node.value}`,
    node.position >= 0 && `position ${node.position}`,
  ];
  const pin = button(group === undefined ? "Pin" : "Unpin", () => change(withPins(scene, view, pins)));
  return [
    html("h4", {}, html("span", {}, describe(scene, view, node)), pin),
    html("div", { class: "rc-quiet" }, facts.filter(Boolean).join(" · ")),
  ];
}

function nodeLinks(scene, view, node, change) {
  const { inputs, outputs } = neighbours(scene, node);
  const list = (heading, name, rows) => rows.length > 0 && html(
    "div",
    { class: name },
    html("h5", {}, heading),
    rows.map(([effect, other]) => html("div", { class: "rc-row" }, signed(effect), link(scene, view, other, change))),
  );
  const box = view.grouped && scene.overview.boxes.find((one) => one.members.includes(node.name));
  const members = (box?.members?.length > 1 ? box.members : []).flatMap((name) => scene.byName.get(name) ?? []);
  return [
    list("In this box", "rc-members", members.slice(0, 12).map((one) => [one.effect, one])),
    list("Strongest inputs", "rc-sources", inputs.map((edge) => [edge.effect, edge.source])),
    node.omitted != null && html("div", { class: "rc-quiet" }, signed(node.omitted), " features not traced"),
    list("Strongest outputs", "rc-targets", outputs.map((edge) => [edge.effect, edge.target])),
  ].filter(Boolean);
}

// A text field that is committed by Enter, and by leaving it.
function field(name, hint, commit) {
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    event.stopPropagation();
    commit();
  };
  return html("input", { type: "text", "aria-label": name, placeholder: hint, onkeydown });
}

function cardPanel(model, change) {
  let [feature, stored] = [null, ""];
  const commit = () => {
    const { [feature]: _, ...labels } = model.get("_view").labels;
    const text = input.value.trim();
    if (!feature || text === stored) return;
    stored = text;
    change({ labels: text ? { ...labels, [feature]: text } : labels });
  };
  const input = field("label", "your own label, then Enter", commit);
  input.addEventListener("blur", commit);
  const body = html("div");
  const element = html("section", { class: "rc-card" }, input, body);
  const update = (scene, view, node) => {
    const name = node.kind === "feature" ? node.label : null;
    const label = view.labels[name] ?? "";
    if (name !== feature || label !== stored) input.value = label;
    [feature, stored, element.hidden] = [name, label, !name];
    const card = scene.cards[name]?.map((part) => rendered(part));
    body.replaceChildren(...(card ?? ["There are no feature cards for this graph's kit."]));
  };
  return { element, update };
}

function pinsPanel(change) {
  const ticks = new Map();
  let regroup = () => {};
  const name = field("group name", "group name", () => regroup());
  const list = html("div");
  const heading = html("h4", {}, "Pinned", name, button("Group the ticked", () => regroup()));
  const element = html("section", { class: "rc-pins" }, heading, list);
  const update = (scene, view, pinned) => {
    const pins = view.pins[scene.key] ?? {};
    const id = (node) => `${scene.key} ${node.name}`;
    const isTicked = (node) => ticks.get(id(node)) ?? !pins[node.name];
    regroup = () => {
      const moved = pinned.filter(isTicked).map((node) => [node.name, name.value.trim()]);
      ticks.clear();
      name.value = "";
      change(withPins(scene, view, { ...pins, ...Object.fromEntries(moved) }));
    };
    const member = (node) => html(
      "span",
      { class: "rc-row" },
      html("input", {
        type: "checkbox",
        "aria-label": `tick ${node.name}`,
        checked: isTicked(node),
        onchange: (event) => ticks.set(id(node), event.target.checked),
      }),
      link(scene, view, node, change),
    );
    const absent = Object.keys(pins).filter((one) => !scene.byName.has(one));
    element.hidden = !Object.keys(pins).length;
    list.replaceChildren(
      ...[...Map.groupBy(pinned, (node) => pins[node.name])].map(([group, members]) => (
        html("div", {}, group && html("b", {}, `${group}: `), members.map(member))
      )),
      absent.length ? html("div", { class: "rc-status" }, `Pinned, but outside this graph's node budget: ${absent.join(", ")}`) : "",
    );
  };
  return { element, update };
}

const WORDS = {
  feature: "A unit of a transcoder, the sparse stand-in for a layer's MLP. L31/78 is feature 78 of layer 31.",
  label: "A rule for where a feature fires, tested on unseen text of the kit's tasks; “unclear” if none fits. Yours replaces it.",
  risk: "The detector's chance that a step is wrong. Yellow marks the token that it blames.",
  "✓ ✗": "What an exact check or the reference answer says of a step. The detector never sees that.",
  "★ suspect": "A feature whose suppression, run for real, changed the token.",
  residue: "The part of an MLP's output that no feature explains: an error node.",
  logit: "The model's score for a token that it could write next.",
  influence: "The share of the logits' input that passes through a node. Its effect, the number on a box, has the sign: blue raises, orange lowers.",
  "replacement, completeness": "The share of the influence that starts in tokens, and of the nodes' inputs that is not from residues.",
};

function glossary() {
  const rows = Object.entries(WORDS).map(([word, sense]) => html("div", {}, html("b", {}, word), ` ${sense}`));
  return html("details", { class: "rc-key" }, html("summary", {}, "Key to the words"), rows);
}
