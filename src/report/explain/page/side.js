// One target: its lanes, code and state at a position in the run. Position n is after n frames.

const VERDICT_SIGNS = { sound: "✓", undecided: "?", faulty: "!", deadlock: "✗" };
const SHOWN_WORDS = 8;

const pane = (name, title, body) => element("section", `pane ${name}`, element("h3", "", title), body);

class Side {
  constructor(side) {
    Object.assign(this, side);
    this.position = 0;
    /** How many moves the other side has made since this one ended. */
    this.idleMoves = 0;
    this.last = side.trace.frames.length;
    this.marks = { now: marker("now"), linked: marker("linked"), occupied: marker("occupied") };
    const isPipeline = side.tracks.length > 0, seek = (position) => this.jump(position);
    this.timeline = isPipeline ? new Tracks(side.tracks, this.last, seek) : new Timeline(side.trace, seek);
    this.counter = element("span", "counter");
    this.caption = element("p", "caption");
    this.caption.setAttribute("aria-live", "polite");
    this.paths = element("div", "scroll");
    this.words = element("div", "scroll");
    this.ring = this.drawChain();
    const { source } = side.listing, board = this.drawBoard();
    this.node = element("article", `side ${side.verdict}${isPipeline ? " pipeline" : ""}`,
      element("h2", "", element("span", "verdict", `${VERDICT_SIGNS[side.verdict]} ${side.target} ${side.headline}`),
        element("span", "scheduling", side.scheduling), element("span", "launch", side.launch), this.counter),
      isPipeline ? this.timeline.node : board, this.caption, this.ring,
      element("div", `panes${source.length ? "" : " no-source"}`,
        source.length > 0 && pane("source", source[0].file, this.drawSource()),
        pane("code", "Machine code", this.drawCode()),
        pane("graph", "Control flow", this.drawFlow()),
        !isPipeline && element("div", "state",
          pane("words", "Locks and flags", this.words),
          pane("paths", side.trace.has_stack ? "Reconvergence stack" : "Paths and convergence barriers", this.paths))),
      !isPipeline && this.timeline.node);
    new ResizeObserver(() => this.focus()).observe(this.node);
  }

  drawBoard() {
    const { start, warps } = this.trace;
    this.cells = start.map((warp) => [...warp.lanes].map(() => element("span")));
    this.warpNames = warps.map((name) => element("span", "name", name));
    const numbers = Array.from({ length: 32 }, (_, lane) => element("span", "number", lane));
    const rows = this.cells.map((cells, warp) => element("div", "warp", this.warpNames[warp], cells));
    const board = element("div", "board", element("div", "warp", element("span", "name", "lane"), numbers), rows);
    board.style.setProperty("--warps", warps.length);
    return board;
  }

  drawSource() {
    const { source, lines } = this.listing, noted = new Set(lines.flatMap((line) => (line.notes.length ? line.source : [])));
    const parts = [];
    this.quotes = source.map(({ file, line, text }, index) => {
      const before = source[index - 1];
      if (before && (before.file !== file || before.line + 1 !== line)) parts.push(element("div", "gap", before.file === file ? "⋮" : file));
      const node = element("div", `quote${noted.has(index) ? " noted" : ""}`, element("span", "number", line), element("span", "", text));
      node.addEventListener("click", () => this.link(lines.flatMap((it, row) => (it.source.includes(index) ? [row] : [])), index));
      parts.push(node);
      return node;
    });
    return (this.sourcePane = element("div", "scroll", parts));
  }

  drawCode() {
    const { lines, blocks } = this.listing, parts = [];
    this.blockOf = blocks.flatMap(({ start, end }, block) => Array(end - start).fill(block));
    this.rows = lines.map((line, row) => {
      if (row > 0 && line.function !== lines[row - 1].function) parts.push(element("div", "gap", line.function));
      const classes = ["row", line.matters && "matters", line.difference && "different", blocks[this.blockOf[row]].start === row && "leader"];
      const node = element("div", classes.filter(Boolean).join(" "),
        element("span", "number", hex(line.address)), element("span", "text", line.text), element("span", "gloss", line.gloss),
        line.notes.map((note) => element("span", "note", element("b", "", note.role), note.text)),
        line.difference && element("span", "note difference", element("b", "", "★ the difference"), line.difference));
      node.addEventListener("click", () => this.link([row]));
      parts.push(node);
      return node;
    });
    return (this.codePane = element("div", "scroll", parts));
  }

  drawFlow() {
    const { nodes, picture } = drawGraph(this.listing);
    this.blocks = nodes;
    this.listing.blocks.forEach(({ start, end }, block) =>
      nodes[block].addEventListener("click", () => this.link(Array.from({ length: end - start }, (_, index) => start + index))));
    return (this.graphPane = element("div", "scroll", picture));
  }

  drawChain() {
    if (!this.chain) return null;
    const { links, dead_end: deadEnd } = this.chain;
    const parts = links.flatMap(({ who, state, row, place, wants }, index) => {
      const party = element("button", "party", element("b", "", who), place ? `${state} at ${place}` : state);
      party.addEventListener("click", () => row !== null && this.link([row]));
      return [party, element("span", index + 1 === links.length && !deadEnd ? "wants back" : "wants", element("span", "", wants))];
    });
    return element("div", `chain${deadEnd ? "" : " cycle"}`, parts, deadEnd && element("span", "party dead-end", `✗ ${deadEnd}`));
  }

  /** Outlines some rows with their source lines and blocks. */
  link(rows, quote) {
    const quotes = quote === undefined ? rows.flatMap((row) => this.listing.lines[row].source) : [quote];
    this.marks.linked([...rows.flatMap((row) => [this.rows[row], this.blocks[this.blockOf[row]]]), ...quotes.map((it) => this.quotes[it])]);
    this.scrollTo(rows.find((row) => this.listing.lines[row].notes.length) ?? rows[0], quotes[0]);
  }

  scrollTo(row, quote) {
    reveal(this.codePane, this.rows[row]);
    reveal(this.graphPane, this.blocks[this.blockOf[row]]);
    if (this.quotes) reveal(this.sourcePane, this.quotes[quote]);
  }

  /** Frames hold only what changed. Words come in the order of their last change. */
  stateAt(position) {
    const warps = [...this.trace.start], words = new Map(this.trace.words.map((word) => [word.word, word]).reverse());
    for (const frame of this.trace.frames.slice(0, position)) {
      for (const warp of frame.warps) warps[warp.warp] = warp;
      for (const word of frame.words) words.delete(word.word), words.set(word.word, word);
    }
    return { warps, words: [...words.values()] };
  }

  /** The nearest position in a direction at which something happens. */
  nextEvent(direction) {
    let position = this.position + direction;
    while (this.trace.frames[position - 1]?.weight === "routine") position += direction;
    return position;
  }

  /** Goes on to `position`. A side that has ended keeps count, so that going back brings both to where they were. */
  advance(position) {
    if (this.position === this.last) this.idleMoves += 1;
    else this.show(position);
  }

  retreat(position) {
    if (this.idleMoves > 0) this.idleMoves -= 1;
    else this.show(position);
  }

  jump(position) {
    this.idleMoves = 0;
    this.show(position);
  }

  /** Stands the chain upright where it does not fit in a row, since any part of a cycle looks like a shorter one. */
  fitChain() {
    if (!this.ring || this.ring.hidden) return;
    this.ring.classList.remove("upright");
    const parts = [...this.ring.children].map((part) => part.getBoundingClientRect()), outer = this.ring.getBoundingClientRect();
    const isWrapped = this.ring.querySelector(".back span")?.getClientRects().length > 1;
    this.ring.classList.toggle("upright", isWrapped || parts.some((box) => box.left < outer.left - 1 || box.right > outer.right + 1));
  }

  show(wanted) {
    const position = (this.position = Math.max(0, Math.min(this.last, wanted)));
    const frame = this.trace.frames[position - 1], { warps, words } = this.stateAt(position), isOver = position === this.last;
    const mover = frame && !isOver ? frame.warp : null;
    warps.forEach(({ lanes }, warp) => this.cells[warp].forEach((cell, lane) => {
      paintLane(cell, lanes[lane]).title = `lane ${lane}: ${meaningOf(stateOf(lanes[lane]))}${holdsLock(lanes[lane]) ? ", holding a lock" : ""}`;
    }));
    this.counter.textContent = `step ${position} of ${this.last}`;
    this.caption.className = `caption ${frame?.weight ?? "routine"}${isOver ? " over" : ""}`;
    const who = mover !== null && warps.length > 1 ? `${this.trace.warps[mover]}: ` : "";
    this.caption.textContent = frame ? who + frame.text : "The kernel starts. Press Play, or → for one step.";
    if (this.ring) this.ring.hidden = !isOver;
    this.fitChain();
    this.showWords(words);
    this.showPaths(warps, mover);
    this.showPlaces(warps, isOver);
    this.timeline.show(position);
    this.focus();
  }

  /** Marks the current instruction, and scrolls to what matters most now. */
  focus() {
    const frame = this.trace.frames[this.position - 1], isOver = this.position === this.last;
    const mover = frame && !isOver ? frame.warp : null;
    // At the end of a hang, the eye goes to where the first lanes are stuck.
    const { start = 0, end = 0 } = frame?.repeated ?? {};
    const row = frame?.row ?? (end > start ? start : null) ?? (isOver ? this.chain?.links[0].row : null) ?? null;
    const quote = frame?.line ?? (isOver ? this.chain?.links[0].source[0] : null) ?? this.listing.lines[row]?.source[0];
    this.marks.now([...this.rows.slice(start, end), this.rows[row], this.blocks[this.blockOf[row]], this.quotes?.[quote], this.warpNames[mover]]);
    this.marks.linked([]);
    const different = this.listing.lines.findIndex((line) => line.difference);
    const focus = (isOver || !frame) && different >= 0 ? different : row ?? (frame ? null : 0);
    this.scrollTo(focus, quote ?? this.listing.lines[focus]?.source[0]);
    if (!isOver || !this.chain) return;
    const stuck = this.chain.links.map((link) => link.row), noted = this.listing.lines.flatMap((line, at) => (line.notes.length ? [at] : []));
    for (const rows of [stuck, [...stuck, ...noted]]) this.centreOn([...rows, different].map((at) => this.rows[at]).filter(Boolean));
  }

  /** Brings all of `nodes` into the listing's view, if they fit. */
  centreOn(nodes) {
    const boxes = nodes.map((node) => node.getBoundingClientRect()), outer = this.codePane.getBoundingClientRect();
    const top = Math.min(...boxes.map((box) => box.top)), bottom = Math.max(...boxes.map((box) => box.bottom));
    if (boxes.length && bottom - top <= outer.height) this.codePane.scrollTop += (top + bottom - outer.top - outer.bottom) / 2;
  }

  showWords(words) {
    const shown = words.slice(-SHOWN_WORDS).sort((a, b) => a.word - b.word).map(({ name, value, holders }) =>
      element("div", `word${holders ? " held" : ""}`, element("code", "", `${name} = ${value ?? "?"}`), holders && `held by ${holders}`));
    const rest = words.length > SHOWN_WORDS ? `and ${words.length - SHOWN_WORDS} more` : words.length === 0 && "No wait reads a word.";
    this.words.replaceChildren(...shown, element("div", "quiet", rest));
  }

  showPaths(warps, mover) {
    const place = (row) => {
      const line = this.listing.lines[row], quote = this.listing.source[line?.source[0]];
      return quote ? `line ${quote.line}` : line ? hex(line.address) : "";
    };
    const live = warps.filter((warp) => warp.paths.length).sort((a, b) => (b.warp === mover) - (a.warp === mover));
    this.paths.replaceChildren(...live.flatMap(({ warp, paths, barriers }) => [
      element("div", "quiet", warps.length > 1 && this.trace.warps[warp]),
      ...paths.map(({ lanes, state, row }) => element("div", "path", element("b", "", lanes), element("span", "", state), element("code", "", place(row)))),
      ...barriers.map((members) => element("div", "path members", members)),
    ]), element("div", "quiet", live.length === 0 && "No lane is left."));
  }

  /** Tags the instructions at which lanes wait, and at the end all that have lanes. */
  showPlaces(warps, isOver) {
    const tags = new Map();
    for (const { warp, paths } of warps) {
      const isTagged = ({ lanes, row, state }) => lanes && this.rows[row] && (isOver || !["running", "spinning"].includes(state));
      for (const { lanes, row } of paths.filter(isTagged)) {
        tags.set(row, [...(tags.get(row) ?? []), warps.length > 1 ? `${this.trace.warps[warp]} ${lanes}` : lanes]);
      }
    }
    for (const [row, names] of tags) this.rows[row].dataset.lanes = `here: ${names[0]}${names.length > 1 ? `, and ${names.length - 1} more` : ""}`;
    this.marks.occupied([...tags.keys()].flatMap((row) => [this.rows[row], this.blocks[this.blockOf[row]]]));
  }

  drawReasons() {
    const fixes = [...new Set(this.reasons.map((reason) => reason.fix).filter(Boolean))], isSound = this.verdict === "sound";
    const sentence = (text) => element("p", "", prose(`${text[0].toUpperCase()}${text.slice(1)}.`));
    return element("section", "",
      element("h2", "", `${this.why}, on ${this.target}`),
      this.reasons.map(({ text, rule }) => element("p", "", prose(text), rule && element("code", "rule", rule))),
      fixes.length > 0 && element("h2", "", isSound ? "To keep it so" : "The fix"), fixes.map(sentence),
      this.repairs.flatMap(({ file, before, after, text }) => [
        element("h2", "", `Before, in ${file}`), element("pre", "", before),
        element("h2", "", "After"), element("pre", "", after), element("p", "quiet", prose(text))]),
      element("p", "quiet", "Simulated with ", element("code", "", this.options), ". ", this.remarks.join(" ")));
  }
}
