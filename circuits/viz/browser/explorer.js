// The explorer. `model` is anywidget's, or page.js's stand-in for it.

function slider(name, low, high, step, oninput) {
  const input = html("input", {
    type: "range", min: low, max: high, step, "aria-label": name,
    oninput: (event) => oninput(Number(event.target.value)),
  });
  const readout = html("span", { class: "rc-readout" });
  const set = (value, text) => {
    input.value = value;
    readout.textContent = text;
  };
  return { element: html("label", {}, name, input, readout), set };
}

function toolbar(model, change, say) {
  let most = 1;
  const nodes = slider("nodes", 0, 1, 0.005, (at) => change({ nodes: Math.round((most + 1) ** at - 1) }));
  const edges = slider("edges", 0, 12, 0.25, (value) => change({ edges: value }));
  const zoom = slider("width", 1, 8, 0.25, (value) => change({ zoom: value }));
  const only = html("input", {
    type: "checkbox", onchange: (event) => change({ only_pinned: event.target.checked }),
  });
  const file = html("input", {
    type: "file",
    hidden: true,
    onchange: async () => {
      const [chosen] = file.files;
      try {
        change(parseView(await chosen.text(), model.get("_view"), model.get("_outline").keys));
        say("");
      } catch (error) {
        say(`Cannot load ${chosen.name}: ${error.message}`);
      }
      file.value = "";
    },
  });
  const element = html(
    "div",
    { class: "rc-tools" },
    [nodes, edges, zoom].map((one) => one.element),
    html("label", {}, only, "pinned only"),
    button("Save view", () => downloadView(model.get("_view"))),
    button("Load view", () => file.click()),
    file,
  );
  const update = (scene, view, { summary, edges: drawn }) => {
    most = Math.max(scene.nodes.length - scene.fixed, 1);
    const held = `${summary.nodes} (${percent(summary.share)} of traced influence)`;
    nodes.set(Math.log(view.nodes + 1) / Math.log(most + 1), held);
    edges.set(view.edges, drawn.length);
    zoom.set(view.zoom, "");
    only.checked = view.only_pinned;
  };
  return { element, update };
}

function editBar(model, say) {
  let [graph, chosen, pinned] = ["", [], []];
  const [name, others] = [html("b"), html("span")];
  const withPinned = html("input", { type: "checkbox", checked: true });
  const also = html("label", {}, withPinned, others);
  const scale = html("input", { type: "number", step: "any", value: 0, "aria-label": "scale" });
  const ask = (what) => () => {
    if (!Number.isFinite(scale.valueAsNumber)) return say("The scale must be a number.");
    const features = withPinned.checked ? [...chosen, ...pinned] : chosen;
    return model.send({ ask: what, graph, features, scale: scale.valueAsNumber });
  };
  const element = html(
    "div",
    { class: "rc-tools rc-edit" },
    html("span", {}, "Scale ", name),
    also,
    html("label", {}, "by", scale),
    button("Regenerate from this step", ask("regenerate"), { class: "rc-primary" }),
    button("Test against random features", ask("test")),
  );
  const update = (key, shown) => {
    const names = (nodes) => [...new Set(nodes.filter((n) => n?.kind === "feature").map((n) => n.label))];
    [graph, chosen] = [key, names([shown.selected])];
    pinned = names(shown.pinned).filter((one) => !chosen.includes(one));
    element.hidden = !model.get("_outline").live || !chosen.length;
    also.hidden = !pinned.length;
    name.textContent = chosen[0] ?? "";
    others.textContent = `and ${pinned.length} pinned`;
  };
  return { element, update };
}

function chooser({ entries, keys }, change) {
  const steps = html("div", {
    class: "rc-steps",
    onclick: (event) => {
      const graph = event.target.closest("[data-graph]")?.dataset.graph;
      if (graph) change({ graph, selected: null });
    },
  });
  let [open, marked] = [-1, null];
  const show = (number) => {
    if (number !== open) steps.replaceChildren(rendered(entries[number].html));
    for (const choice of steps.querySelectorAll("[data-graph]")) {
      if (!keys.includes(choice.dataset.graph)) {
        for (const name of ["data-graph", "role", "tabindex"]) choice.removeAttribute(name);
      }
    }
    open = picker.selectedIndex = number;
  };
  const picker = html(
    "select",
    {
      "aria-label": "problem",
      hidden: entries.length < 2,
      onchange: () => {
        show(picker.selectedIndex);
        change({ graph: keys.includes(entries[open].first) ? entries[open].first : "", selected: null });
      },
    },
    entries.map((entry) => html("option", {}, entry.title)),
  );
  const update = (key) => {
    if (key !== marked && (key || open < 0)) show(Math.max(entries.findIndex((e) => e.html.includes(`data-graph="${key}"`)), 0));
    for (const choice of steps.querySelectorAll("[data-graph]")) {
      choice.setAttribute("aria-pressed", choice.dataset.graph === key);
    }
    if (key !== marked) steps.querySelector("details:has([aria-pressed=true])")?.setAttribute("open", "");
    marked = key;
  };
  return { element: html("div", {}, picker, steps), update };
}

function render({ model, el }) {
  const outline = model.get("_outline");
  const change = (part) => {
    model.set("_view", { ...model.get("_view"), ...part });
    model.save_changes();
  };
  const [heading, plot, panels, result] = ["heading", "plot", "panels", "result"].map(
    (name) => html("div", { class: `rc-${name}` }),
  );
  const status = html("div", { class: "rc-status", role: "status" });
  const say = (text) => { status.textContent = text; };
  const steps = chooser(outline, change);
  const [tools, edit] = [toolbar(model, change, say), editBar(model, say)];
  const body = html("div", {}, heading, tools.element, plot, legend(outline), edit.element);
  let scene = null;

  const draw = () => {
    const view = model.get("_view");
    steps.update(view.graph);
    body.hidden = panels.hidden = !scene;
    if (!scene) return;
    body.classList.toggle("rc-stale", scene.key !== view.graph);
    const shown = visible(scene, view);
    const node = shown.selected;
    tools.update(scene, view, shown);
    edit.update(scene.key, shown);
    heading.replaceChildren(html("h3", {}, scene.title), html("div", { class: "rc-quiet" }, scene.caption));
    const focused = plot.querySelector(":focus")?.dataset.node;
    plot.replaceChildren(drawGraph(scene, view, shown, outline, (selected) => change({ selected })));
    if (focused) plot.querySelector(`[data-node="${focused}"]`)?.focus({ preventScroll: true });
    panels.replaceChildren(...[
      node ? nodePanel(scene, view, node, change) : html("div", { class: "rc-quiet" }, "Click a node."),
      node?.kind === "feature" && cardPanel(scene, view, node, change),
      shown.pinned.length > 0 && pinsPanel(scene, view, shown.pinned, change),
    ].filter(Boolean));
  };
  const followers = {
    _scene: () => {
      const given = model.get("_scene");
      scene = unpack(typeof given === "string" ? JSON.parse(given) : given);
      draw();
    },
    _status: () => say(model.get("_status")),
    _result: () => result.replaceChildren(rendered(model.get("_result"))),
  };
  for (const [name, follow] of Object.entries(followers)) {
    model.on(`change:${name}`, follow);
    follow();
  }
  // Deferred, since replacing a focused input inside its own change event fires that event again.
  // A press that ends the typing of a label must also find its target still there when it is let go.
  let pressed = false;
  model.on("change:_view", () => pressed || queueMicrotask(draw));
  const hold = (event) => {
    pressed = document.activeElement?.matches(".rc-card input") && !event.target.matches("input");
    const release = () => setTimeout(() => {
      pressed = false;
      draw();
    });
    if (pressed) window.addEventListener("pointerup", release, { once: true });
  };

  const press = (event) => {
    if (["Enter", " "].includes(event.key) && event.target.matches("[role=button]")) {
      event.preventDefault();
      event.target.dispatchEvent(new MouseEvent("click", { bubbles: true }));
    }
  };
  const attributes = { class: "rc-explorer", "data-lm-suppress-shortcuts": "true" };
  el.append(html("div", { ...attributes, onkeydown: press, onpointerdown: hold }, steps.element, body, status, result, panels));
}
