// The explorer. `model` is anywidget's, or page.js's stand-in for it.

const SILENCE = 2500;
const NO_KERNEL = "The kernel has not answered. It is busy with another cell, or was restarted: if so, run this cell again.";

function render({ model, el }) {
  const outline = model.get("_outline");
  const status = html("div", { class: "rc-status", role: "status" });
  const say = (text) => { status.textContent = text; };
  let [scene, sought, request, silence] = [null, null, null, 0];

  // The kernel sets a status as soon as it takes up a request.
  const expectAnswer = () => {
    clearTimeout(silence);
    if (model.get("_status").endsWith("…")) return;
    say("Waiting for the kernel…");
    silence = setTimeout(() => say(NO_KERNEL), SILENCE);
  };
  const change = (part) => {
    const before = model.get("_view");
    if (part.graph !== undefined) say("");
    if (outline.live && part.graph && part.graph !== before.graph) expectAnswer();
    model.set("_view", { ...before, ...part });
    model.save_changes();
  };
  const send = (message) => {
    request = String(Math.random());
    edit.wait(true);
    expectAnswer();
    model.send({ ...message, id: request });
  };
  const seek = (feature, graph) => {
    if (!graph) return say("This page does not hold that step's graph.");
    sought = { feature, graph };
    change({ graph });
    return draw();
  };
  const find = () => {
    const nodes = scene.nodes.filter((node) => node.kind === "feature" && node.label === sought.feature);
    const node = nodes.find((one) => one.suspect) ?? nodes[0];
    if (!node) say(`${sought.feature} is not among this graph's nodes.`);
    sought = null;
    if (node) change({ selected: node.name });
  };

  const [heading, plot, about, links, result, caption] = ["heading", "plot", "about", "links", "result", "quiet"].map(
    (name) => html("div", { class: `rc-${name}` }),
  );
  const [steps, search] = [chooser(outline, change, say, seek), searchBox(change)];
  const [tools, edit] = [toolbar(model, change, say, search.input), editBar(model, say, send)];
  const [card, pins, shapes] = [cardPanel(model, change), pinsPanel(change), legend(outline)];
  const body = html("div", { class: "rc-body" }, heading, tools.element, plot, shapes, caption);
  const panels = html("div", { class: "rc-panels" }, search.element, about, edit.element, result, card.element, pins.element, links);

  const draw = () => {
    steps.update(model.get("_view").graph);
    body.hidden = panels.hidden = !scene;
    if (!scene) return;
    if (sought?.graph === scene.key) find();
    const view = model.get("_view");
    body.classList.toggle("rc-stale", scene.key !== view.graph);
    const shown = visible(scene, view);
    const node = shown.selected;
    tools.update(scene, view, shown);
    search.update(scene, view);
    edit.update(scene.key, shown);
    card.update(scene, view, node);
    pins.update(scene, view, shown.pinned);
    heading.replaceChildren(html("h3", {}, scene.title), html("div", { class: "rc-cause" }, scene.sentence));
    caption.textContent = scene.caption;
    shapes.hidden = view.grouped;
    const focused = { ...plot.querySelector(":focus")?.dataset };
    const picture = view.grouped ? drawOverview : drawGraph;
    plot.replaceChildren(picture(scene, view, shown, outline, (selected) => change({ selected })));
    plot.querySelector(`[data-node="${focused.node}"], [data-box="${focused.box}"]`)?.focus({ preventScroll: true });
    if (about.dataset.of !== node.name) panels.scrollTop = 0;
    about.dataset.of = node.name;
    about.replaceChildren(...nodeHeading(scene, view, node, change));
    links.replaceChildren(...nodeLinks(scene, view, node, change));
    result.replaceChildren(rendered(model.get("_results")[scene.key] ?? ""));
  };

  // A press that ends the typing of a label must find its target still there when it is let go.
  let pressed = false;
  const redraw = () => pressed || queueMicrotask(draw);
  const hold = (event) => {
    pressed = event.target.getRootNode().activeElement?.matches(".rc-card input") && event.target.type !== "range";
    const release = () => setTimeout(() => {
      pressed = false;
      draw();
    });
    for (const end of pressed ? ["pointerup", "pointercancel"] : []) window.addEventListener(end, release, { once: true });
  };
  const followers = {
    _scene: () => {
      const given = model.get("_scene");
      scene = unpack(typeof given === "string" ? JSON.parse(given) : given);
      draw();
    },
    _status: () => {
      clearTimeout(silence);
      say(model.get("_status"));
    },
    _answered: () => edit.wait(request !== null && model.get("_answered") !== request),
    _results: redraw,
    _view: redraw,
  };
  for (const [name, follow] of Object.entries(followers)) {
    model.on(`change:${name}`, follow);
    follow();
  }

  const press = (event) => {
    if (["Enter", " "].includes(event.key) && event.target.matches("[role=button], [role=link]")) {
      event.preventDefault();
      event.target.dispatchEvent(new MouseEvent("click", { bubbles: true }));
    }
  };
  const attributes = { class: "rc-explorer", "data-lm-suppress-shortcuts": "true", onkeydown: press, onpointerdown: hold };
  const main = html("div", { class: "rc-main" }, steps.element, body, glossary());
  el.append(html("div", attributes, main, html("div", { class: "rc-side" }, status, panels)));
}
