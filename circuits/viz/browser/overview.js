// The supernodes of overview.py as SVG. A click on a box selects its strongest member.

function drawOverview(scene, view, shown, outline, select) {
  const { boxes, links, width, height, box: [wide, tall] } = scene.overview;
  const current = boxes.find((box) => box.members.includes(shown.selected.name));
  const most = Math.max(...links.map((link) => link[3]));
  const curves = links.map(([from, to, effect, flow]) => {
    const [source, target] = [boxes[from], boxes[to]];
    const side = source.y < target.y ? 1 : -1;
    const lean = Math.max(Math.min((source.x - target.x) / 8, wide / 2 - 10), 10 - wide / 2);
    const [x0, y0] = [source.x - lean, source.y + (side * tall) / 2];
    const [x1, y1] = [target.x + lean, target.y - ((source.y === target.y ? -side : side) * tall) / 2];
    const [out, into] = [y0 + side * 24, y1 + Math.sign(y1 - target.y) * 24];
    const colour = outline.edges[effect > 0 ? "raises" : "lowers"];
    const back = Math.sign(y1 - target.y) * 7;
    return svg(
      "g",
      { class: "rc-flow", opacity: !shown.chosen || [source, target].includes(current) ? 0.75 : 0.2 },
      svg("path", {
        d: `M${x0},${y0} C${x0},${out} ${x1},${into} ${x1},${y1 + back}`,
        fill: "none",
        stroke: colour,
        "stroke-width": (0.7 + 3 * Math.sqrt(flow / most)).toFixed(1),
      }),
      svg("path", { d: `M${x1},${y1} l-4,${back} h8 z`, fill: colour }),
    );
  });
  const drawn = boxes.map((box) => {
    const yours = box.members.map((name) => view.labels[scene.byName.get(name)?.label]).find(Boolean);
    const own = yours && (box.members.length > 1 ? `incl. ${yours}` : yours);
    const lines = own ? [clipped(own, 30)] : box.lines;
    const marks = [box === current && "rc-current", box.members.includes(scene.fault) && "rc-faulty"];
    return svg(
      "g",
      {
        class: ["rc-box", ...marks].filter(Boolean).join(" "),
        "data-box": box.members[0],
        transform: `translate(${box.x},${box.y})`,
        role: "button",
        tabindex: 0,
      },
      svg("title", {}, `${box.heading}\n${own || box.words}`),
      svg("rect", { x: -wide / 2, y: -tall / 2, width: wide, height: tall, rx: 6, stroke: outline.markers[box.kind][1] }),
      svg("text", { class: "rc-box-heading", y: -6.5 * lines.length }, clipped(box.heading, 27)),
      box.effect != null && svg(
        "text",
        { class: "rc-box-effect", x: wide / 2 - 22, y: -tall / 2, style: `fill:${outline.edges[box.effect > 0 ? "raises" : "lowers"]}` },
        `${box.effect > 0 ? "+" : ""}${box.effect.toFixed(1)}`,
      ),
      lines.map((line, number) => svg("text", { y: 13.5 * (number + 1) - 6.5 * lines.length }, line)),
    );
  });
  return svg(
    "svg",
    {
      class: "rc-overview",
      viewBox: `0 0 ${width} ${height}`,
      onclick: (event) => select(event.target.closest("[data-box]")?.dataset.box ?? null),
    },
    curves,
    drawn,
  );
}

function clipped(text, most) {
  return text.length > most ? `${text.slice(0, most - 1)}…` : text;
}
