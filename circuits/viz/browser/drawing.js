// A scene as SVG. Its order and its places come from scene.py and layout.py.

const MOST_EDGES = 4000;
const NEIGHBOURS = 6;
const SHAPES = {
  circle: [24, 1, 1, 0],
  square: [4, 1.25, 1.25, 0.125],
  diamond: [4, 1.25, 1.25, 0],
  hexagon: [6, 1.1, 1.1, 0],
  "triangle-up": [3, 1.35, 1.35, 0],
  star: [10, 1.5, 0.65, 0],
};

function unpack(scene) {
  if (!scene) return null;
  const nodes = scene.nodes.map(
    ([name, kind, layer, position, label, influence, value, omitted, suspect, effect, x, y, radius], rank) => (
      { name, kind, layer, position, label, influence, value, omitted, suspect, effect, x, y, radius, rank }
    ),
  );
  const edges = scene.edges.map(([from, to, effect, flow]) => (
    { source: nodes[from], target: nodes[to], effect, flow }
  ));
  return { ...scene, nodes, edges, byName: new Map(nodes.map((node) => [node.name, node])) };
}

function neighbours(scene, node) {
  const strongest = (end) => scene.edges
    .filter((edge) => edge[end] === node)
    .sort((a, b) => b.flow - a.flow)
    .slice(0, NEIGHBOURS);
  return { inputs: strongest("target"), outputs: strongest("source") };
}

// What the thresholds let through, with the pinned nodes and the selected node's neighbours.
function visible(scene, view) {
  const pinned = Object.keys(view.pins[scene.key] ?? {}).flatMap((n) => scene.byName.get(n) ?? []);
  const count = scene.fixed + (view.only_pinned ? 0 : view.nodes);
  const nodes = new Set([...scene.nodes.slice(0, count), ...pinned]);
  const among = scene.edges.filter((e) => e.source.rank && nodes.has(e.source) && nodes.has(e.target));
  const wanted = Math.round(view.edges * (nodes.size - scene.fixed));
  const edges = among.slice(0, Math.min(wanted, MOST_EDGES));
  const held = (some) => some.reduce((sum, n) => sum + (n.rank < scene.fixed ? 0 : n.influence), 0);
  const summary = { nodes: nodes.size - scene.fixed, share: held([...nodes]) / (held(scene.nodes) || 1) };
  const chosen = scene.byName.get(view.selected);
  const selected = chosen ?? scene.byName.get(scene.opening);
  const near = chosen ? Object.values(neighbours(scene, chosen)).flat() : [];
  nodes.add(selected);
  for (const edge of near) nodes.add(edge.source).add(edge.target);
  return { nodes, edges, near, chosen, selected, pinned, summary };
}

function marker([symbol, colour], radius) {
  const [corners, outer, inner, turn] = SHAPES[symbol];
  const points = Array.from({ length: corners }, (_, corner) => {
    const angle = 2 * Math.PI * (corner / corners + turn);
    const length = radius * (corner % 2 ? inner : outer);
    return `${(length * Math.sin(angle)).toFixed(1)},${(-length * Math.cos(angle)).toFixed(1)}`;
  });
  return svg("polygon", { points: points.join(" "), fill: colour });
}

function curve(edge, most, zoom, outline, className) {
  const { source, target } = edge;
  const [from, to] = [source.x * zoom, target.x * zoom];
  const bow = 0.06 * (source.y - target.y) * (source.rank % 2 ? -1 : 1);
  const bend = `${0.25 * from + 0.75 * to + bow},${0.6 * source.y + 0.4 * target.y}`;
  const strength = Math.sqrt(edge.flow / most);
  return svg("path", {
    class: className,
    d: `M${from},${source.y} Q${bend} ${to},${target.y}`,
    stroke: outline.edges[edge.effect > 0 ? "raises" : "lowers"],
    "stroke-width": (0.5 + 2.5 * strength).toFixed(1),
    "stroke-opacity": (0.35 + 0.5 * strength).toFixed(2),
  });
}

function groupOutlines(scene, view, pinned) {
  const groups = Map.groupBy(pinned, (node) => view.pins[scene.key][node.name]);
  return [...groups].filter(([name]) => name).map(([name, members]) => {
    const xs = members.map((node) => node.x * view.zoom);
    const ys = members.map((node) => node.y);
    const [x, y] = [Math.min(...xs) - 13, Math.min(...ys) - 13];
    const [width, height] = [Math.max(...xs) + 13 - x, Math.max(...ys) + 13 - y];
    return { name, x, y, width, height };
  });
}

// Each name goes at the first of some places around its outline where it covers no node or name.
function groupNames(outlines, covers, limit) {
  const placed = [];
  for (const { name, x, y, width, height } of outlines) {
    const half = 3.65 * name.length;
    const middle = Math.min(Math.max(x + width / 2, half), limit - half);
    const places = [0, 14, 28, 42, 56].flatMap((further) => [
      { name, x: middle, y: y + height + 9 + further }, { name, x: middle, y: y - 9 - further },
    ]);
    placed.push(places.find((at) => at.y > 6 && !covers(name, at.x, at.y) && !meets(placed, name, at.x, at.y)) ?? places[0]);
  }
  return placed;
}

function meets(names, text, x, y) {
  return names.some((one) => Math.abs(one.y - y) < 13 && Math.abs(one.x - x) < 3.65 * (text.length + one.name.length));
}

function drawGraph(scene, view, shown, outline, select) {
  const { zoom } = view;
  const curves = (edges, className) => {
    const most = Math.max(...edges.map((edge) => edge.flow));
    return edges.map((edge) => curve(edge, most, zoom, outline, className));
  };
  const nodes = [...shown.nodes].sort((a, b) => b.rank - a.rank).map((node) => {
    const ring = node === shown.selected ? "rc-selected" : shown.pinned.includes(node) && "rc-pinned";
    return svg(
      "g",
      {
        class: "rc-node",
        "data-node": node.name,
        transform: `translate(${node.x * zoom},${node.y})`,
        role: "button",
        tabindex: 0,
      },
      svg("title", {}, `${describe(scene, view, node)}\ninfluence ${percent(node.influence)}`),
      node.name === scene.fault && svg("circle", { class: "rc-fault", r: node.radius + 6 }),
      svg("circle", { class: ring || "rc-reach", r: ring ? node.radius + 4 : 6.5 }),
      marker(outline.markers[node.suspect ? "suspect" : node.kind], node.radius),
    );
  });
  // The layout keeps names clear of the usual nodes only.
  const covers = (text, x, y) => [...shown.nodes].some((node) => (
    Math.abs(node.y - y) < 5 + node.radius && Math.abs(node.x * zoom - x) < 3.65 * text.length + node.radius
  ));
  const outlines = groupOutlines(scene, view, shown.pinned);
  const names = groupNames(outlines, covers, scene.width * zoom);
  const labels = scene.labels
    .map(([text, x, y, owner]) => {
      const anchor = owner == null ? (x < 30 ? 0 : x) : scene.nodes[owner].x;
      return [text, x + anchor * (zoom - 1), y, owner];
    })
    .filter(([text, x, y, owner]) => owner == null || (shown.nodes.has(scene.nodes[owner]) && !covers(text, x, y)))
    .filter(([text, x, y]) => !meets(names, text, x, y))
    .map(([text, x, y]) => svg("text", { x, y }, text));
  const bands = scene.bands.map(([left, right]) => svg("rect", {
    class: "rc-band", x: left * zoom, y: 8, width: (right - left) * zoom, height: scene.height - 12,
  }));
  const width = scene.width * zoom;
  return svg(
    "svg",
    {
      viewBox: `0 0 ${width} ${scene.height}`,
      style: `max-width:${width * 1.15}px;min-width:${width * 0.75}px`,
      class: shown.chosen ? "rc-focused" : "",
      onclick: (event) => select(event.target.closest("[data-node]")?.dataset.node ?? null),
    },
    bands,
    curves(shown.edges, "rc-edge"),
    curves(shown.near, "rc-near"),
    outlines.map(({ name, ...box }) => svg("rect", { class: "rc-group", ...box, rx: 10 })),
    labels,
    nodes,
    names.map(({ name, x, y }) => svg("text", { class: "rc-group-name", x, y }, name)),
  );
}

function legend(outline) {
  const entry = (name, mark) => html("span", {}, svg("svg", { viewBox: "-9 -9 18 18" }, mark), name);
  return html(
    "div",
    { class: "rc-legend" },
    Object.entries(outline.markers).map(([name, look]) => entry(name, marker(look, 5))),
    entry("faulty token", svg("circle", { class: "rc-fault", r: 7 })),
    Object.entries(outline.edges).map(([name, stroke]) => (
      entry(name, svg("path", { d: "M-9,0H9", stroke, "stroke-width": 2.5 }))
    )),
  );
}
