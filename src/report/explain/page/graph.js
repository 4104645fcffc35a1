// The control-flow graph: blocks in the order of the listing, with loops routed on the left and
// forward jumps on the right. That needs no search for a layout, however many blocks there are.

const BOX = { width: 128, line: 15, padding: 5, gap: 16 };
const CHANNELS = 6, CHANNEL_WIDTH = 9;

/** Gives each edge the innermost channel that is free along its way. Beyond the last, they share. */
function route(edges) {
  const span = (edge) => [Math.min(edge.from, edge.to), Math.max(edge.from, edge.to)];
  const taken = Array.from({ length: CHANNELS - 1 }, () => []);
  const shortestFirst = [...edges].sort((a, b) => Math.abs(a.from - a.to) - Math.abs(b.from - b.to));
  return shortestFirst.map((edge) => {
    const [low, high] = span(edge);
    const free = taken.findIndex((spans) => spans.every(([from, to]) => to < low || high < from));
    if (free >= 0) taken[free].push([low, high]);
    return { ...edge, channel: (free < 0 ? CHANNELS - 1 : free) + 1 };
  });
}

function drawGraph({ lines, blocks, edges }) {
  const loops = route(edges.filter((edge) => edge.to <= edge.from));
  const jumps = route(edges.filter((edge) => edge.to > edge.from + 1));
  const margin = (routed) => 16 + CHANNEL_WIDTH * routed.reduce((most, edge) => Math.max(most, edge.channel), 1);
  const left = margin(loops), right = left + BOX.width, middle = left + BOX.width / 2;
  const boxes = [];
  let top = 6;
  const nodes = blocks.map(({ start, end }) => {
    const own = lines.slice(start, end);
    const roles = [...new Set(own.flatMap((line) => line.notes.map((note) => note.role)))];
    const range = hex(own[0].address) + (own.length > 1 ? `–${hex(own.at(-1).address)}` : "");
    const texts = [(own.some((line) => line.difference) ? "★ " : "") + range, ...roles];
    const height = texts.length * BOX.line + 2 * BOX.padding;
    const label = (text, index) =>
      shape("text", index ? "role" : "", { x: middle, y: top + BOX.padding + (index + 0.78) * BOX.line }, text);
    const node = shape("g", "block", {}, shape("rect", "", { x: left, y: top, width: BOX.width, height, rx: 5 }), texts.map(label));
    boxes.push({ top, bottom: top + height });
    top += height + BOX.gap;
    return node;
  });
  const arrow = (edge, way, head) =>
    shape("g", `edge ${edge.kind}${edge.to <= edge.from ? " loop" : ""}`, {}, shape("path", "", { d: way }), shape("path", "head", { d: head }));
  const straight = (edge) => {
    const end = boxes[edge.to].top;
    return arrow(edge, `M${middle} ${boxes[edge.from].bottom}V${end - 4}`, `M${middle} ${end}l-4 -7h8z`);
  };
  const around = (side, sign) => (edge) => {
    const start = boxes[edge.from].bottom - 7, end = boxes[edge.to].top + 7;
    const channel = side + sign * (6 + edge.channel * CHANNEL_WIDTH);
    return arrow(edge, `M${side} ${start}H${channel}V${end}H${side + sign * 4}`, `M${side} ${end}l${sign * 7} -4v8z`);
  };
  const arrows = [
    ...edges.filter((edge) => edge.to === edge.from + 1).map(straight),
    ...jumps.map(around(right, 1)),
    ...loops.map(around(left, -1)),
  ];
  const viewBox = `0 0 ${right + margin(jumps)} ${top}`;
  return { nodes, picture: shape("svg", "", { viewBox, role: "img", "aria-label": "Control-flow graph" }, arrows, nodes) };
}
