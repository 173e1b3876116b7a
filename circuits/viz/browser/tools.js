// The controls: the choice of step, the toolbar, the search, and the bar that edits features.

const FOUND = 12;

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
  return { element: html("label", {}, name, input, readout), input, set };
}

function toolbar(model, change, say, search) {
  let most = 1;
  const count = (at) => Math.round((most + 1) ** at - 1);
  // The scale is logarithmic, so at its low end a key's step would round to no change.
  const nodes = slider("nodes", 0, 1, "any", (at) => change({ nodes: count(at) }));
  nodes.input.addEventListener("keydown", (event) => {
    const sign = { ArrowRight: 1, ArrowUp: 1, ArrowLeft: -1, ArrowDown: -1 }[event.key];
    if (!sign) return;
    event.preventDefault();
    const now = Math.min(model.get("_view").nodes, most);
    change({ nodes: Math.min(Math.max(now + sign * Math.ceil((now + 1) / 20), 0), most) });
  });
  const edges = slider("edges", 0, 12, 0.25, (value) => change({ edges: value }));
  const zoom = slider("width", 1, 8, 0.25, (value) => change({ zoom: value }));
  const [only, grouped] = ["only_pinned", "grouped"].map((name) => html("input", {
    type: "checkbox", onchange: (event) => change({ [name]: event.target.checked }),
  }));
  const file = html("input", {
    type: "file",
    hidden: true,
    onchange: async () => {
      const [chosen] = file.files;
      try {
        const [view, remark] = parseView(await chosen.text(), model.get("_view"), model.get("_outline").keys);
        change(view);
        say(remark);
      } catch (error) {
        say(`Cannot load ${chosen.name}: ${error.message}`);
      }
      file.value = "";
    },
  });
  const held = html("span", { class: "rc-readout" });
  const detail = html("div", { class: "rc-tools" }, [nodes, edges, zoom].map((one) => one.element), html("label", {}, only, "pinned only"));
  const usual = html(
    "div",
    { class: "rc-tools" },
    search,
    html("label", {}, grouped, "in boxes"),
    held,
    button("Save view", () => downloadView(model.get("_view"))),
    button("Load view", () => file.click()),
    file,
  );
  const update = (scene, view, { summary, edges: drawn }) => {
    most = Math.max(scene.nodes.length - scene.fixed, 1);
    nodes.set(Math.log(view.nodes + 1) / Math.log(most + 1), summary.nodes);
    edges.set(view.edges, drawn.length);
    zoom.set(view.zoom, "");
    held.textContent = `shows ${percent(view.grouped ? scene.overview.share : summary.share)} of traced influence`;
    [only.checked, grouped.checked, detail.hidden] = [view.only_pinned, view.grouped, view.grouped];
  };
  return { element: html("div", {}, usual, detail), update };
}

function searchBox(change) {
  let [scene, view] = [null, null];
  const matches = () => {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    const holds = (text) => words.every((word) => text.includes(word));
    return words.length ? scene.nodes.filter((node) => holds(describe(scene, view, node).toLowerCase())) : null;
  };
  const input = field("search", "search features, labels, tokens", () => {
    const [first] = matches() ?? [];
    if (first) change({ selected: first.name });
  });
  const element = html("section", { class: "rc-found", hidden: true });
  const show = () => {
    const found = matches();
    element.hidden = !found;
    const count = found?.length ? `${found.length} found${found.length > FOUND ? `; the first ${FOUND}` : ""}` : "Nothing in this graph matches.";
    const rows = (found ?? []).slice(0, FOUND).map((node) => html("div", { class: "rc-row" }, link(scene, view, node, change)));
    element.replaceChildren(html("h5", {}, count), ...rows);
  };
  input.addEventListener("input", show);
  const update = (...given) => {
    [scene, view] = given;
    show();
  };
  return { input, element, update };
}

function editBar(model, say, send) {
  let [graph, chosen, pinned] = ["", [], []];
  const [name, others] = [html("b"), html("span")];
  const withPinned = html("input", { type: "checkbox", checked: true });
  const also = html("label", {}, withPinned, others);
  const scale = html("input", { type: "number", step: "any", value: 0, "aria-label": "scale" });
  const ask = (what) => (event) => {
    if (event.detail > 1) return null;
    if (!Number.isFinite(scale.valueAsNumber)) return say("The scale must be a number.");
    const features = withPinned.checked ? [...chosen, ...pinned] : chosen;
    return send({ ask: what, graph, features, scale: scale.valueAsNumber });
  };
  const buttons = [
    button("Regenerate from this step", ask("regenerate"), { class: "rc-primary" }),
    button("Test against random features", ask("test")),
  ];
  const element = html("div", { class: "rc-tools rc-edit" }, html("span", {}, "Scale ", name), also, html("label", {}, "by", scale), buttons);
  const update = (key, shown) => {
    const names = (nodes) => [...new Set(nodes.filter((n) => n?.kind === "feature").map((n) => n.label))];
    [graph, chosen] = [key, names([shown.selected])];
    pinned = names(shown.pinned).filter((one) => !chosen.includes(one));
    element.hidden = !model.get("_outline").live || !chosen.length;
    also.hidden = !pinned.length;
    name.textContent = chosen[0] ?? "";
    others.textContent = `and ${pinned.length} pinned`;
  };
  const wait = (waiting) => buttons.forEach((one) => { one.disabled = waiting; });
  return { element, update, wait };
}

// `seek` is told which feature is wanted, and in which graph.
function chooser({ entries, keys }, change, say, seek) {
  const steps = html("div", {
    class: "rc-steps",
    onclick: (event) => {
      const feature = event.target.closest("[data-feature]")?.dataset.feature;
      const graph = event.target.closest("[data-graph]")?.dataset.graph;
      if (feature) {
        const choices = [...event.target.closest("tr").querySelectorAll("[data-graph]")].map((one) => one.dataset.graph);
        seek(feature, choices.find((key) => key.endsWith(".0")) ?? choices[0] ?? keys.find((key) => key === entries[open].first));
      } else if (graph) change({ graph, selected: null });
      else if (event.target.closest(".rc-absent")) say("This page does not hold that step's graph.");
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
    for (const choice of steps.querySelectorAll(".rc-attempt:not([data-graph])")) {
      choice.classList.add("rc-absent");
      choice.title = "This page does not hold its graph.";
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
    const moved = key !== marked;
    if (moved && (key || open < 0)) show(Math.max(entries.findIndex((e) => e.html.includes(`data-graph="${key}"`)), 0));
    for (const choice of steps.querySelectorAll("[data-graph]")) {
      choice.setAttribute("aria-pressed", choice.dataset.graph === key);
    }
    const pressed = steps.querySelector("[aria-pressed=true]");
    if (moved && pressed) {
      pressed.closest("details")?.setAttribute("open", "");
      requestAnimationFrame(() => {
        const [inner, outer] = [pressed, steps].map((one) => one.getBoundingClientRect());
        if (inner.bottom > outer.bottom || inner.top < outer.top) steps.scrollTop += inner.top - outer.top - 40;
      });
    }
    marked = key;
  };
  return { element: html("div", {}, picker, steps), update };
}
