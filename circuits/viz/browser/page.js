// A saved page: unpack its data, and stand in for the notebook's side of the widget.

const packed = Uint8Array.from(atob(document.getElementById("data").textContent), (c) => c.charCodeAt(0));
const unzipped = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
const data = await new Response(unzipped).json();
const sceneOf = (view) => (Object.hasOwn(data.scenes, view.graph) ? data.scenes[view.graph] : null);
const state = { _outline: data.outline, _view: data.view, _scene: sceneOf(data.view), _status: "", _results: {}, _answered: "" };
const events = new EventTarget();
const standIn = {
  get: (name) => state[name],
  on: (name, listener) => events.addEventListener(name, listener),
  set(name, value) {
    if (state[name] === value) return;
    state[name] = value;
    events.dispatchEvent(new Event(`change:${name}`));
  },
  save_changes: () => standIn.set("_scene", sceneOf(state._view)),
};
render({ model: standIn, el: document.querySelector("main") });
