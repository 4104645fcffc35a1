// Strings only ever become text nodes, so nothing from the user's code is read as markup.

const byId = (id) => document.getElementById(id);

function fill(node, classes, children) {
  if (classes) node.setAttribute("class", classes);
  for (const child of children.flat()) if (child || child === 0) node.append(child);
  return node;
}

const element = (tag, classes, ...children) => fill(document.createElement(tag), classes, children);

function shape(tag, classes, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return fill(node, classes, children);
}

const hex = (address) => address.toString(16).padStart(4, "0");

/** Shows what stands between backticks as code. */
const prose = (text) => text.split("`").map((part, index) => (index % 2 ? element("code", "", part) : part));

/** By the letter that an account has for a lane, which is a capital while the lane holds a lock. */
const STATES = {
  r: { name: "running", glyph: "▸" },
  s: { name: "spinning", glyph: "↻" },
  p: { name: "parked", glyph: "P" },
  w: { name: "waiting", glyph: "w", meaning: "waiting for a turn" },
  b: { name: "barrier", glyph: "B", meaning: "at a barrier" },
  x: { name: "exited", glyph: "·" },
};
const stateOf = (letter) => STATES[letter.toLowerCase()] ?? STATES.x;
const holdsLock = (letter) => letter !== letter.toLowerCase();
const meaningOf = (state) => state.meaning ?? state.name;

function paintLane(cell, letter) {
  const state = stateOf(letter);
  cell.className = `lane ${state.name}${holdsLock(letter) ? " holder" : ""}`;
  cell.textContent = state.glyph;
  return cell;
}

/** Scrolls one pane, and never the page, so that `node` can be seen. */
function reveal(pane, node) {
  if (!node) return;
  const outer = pane.getBoundingClientRect(), inner = node.getBoundingClientRect();
  const margin = Math.min(inner.height, outer.height / 5);
  if (inner.top < outer.top + margin || inner.bottom > outer.bottom - margin) {
    pane.scrollTop += (inner.top + inner.bottom - outer.top - outer.bottom) / 2;
  }
}

/** Keeps a class on the latest nodes only, so that a step costs the same in a listing of any length. */
function marker(name) {
  let marked = [];
  return (nodes) => {
    marked.forEach((node) => node.classList.remove(name));
    marked = nodes.filter(Boolean);
    marked.forEach((node) => node.classList.add(name));
  };
}
