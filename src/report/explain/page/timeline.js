// The whole run at a glance: time goes to the right, and lanes that always do the same share a row.

/** For each group of lanes, its name and its runs of one state as [first position, letter]. */
function histories(trace) {
  const all = trace.start.map((warp) => [...warp.lanes].map((letter) => [[0, letter]]));
  trace.frames.forEach((frame, index) => {
    for (const { warp, lanes } of frame.warps) {
      all[warp].forEach((runs, lane) => runs.at(-1)[1] !== lanes[lane] && runs.push([index + 1, lanes[lane]]));
    }
  });
  return all.flatMap((lanes, warp) => {
    const groups = [];
    lanes.forEach((runs, lane) => {
      if (String(groups.at(-1)?.runs) === String(runs)) groups.at(-1).last = lane;
      else groups.push({ runs, first: lane, last: lane });
    });
    const prefix = all.length > 1 ? `${trace.warps[warp]}, ` : "";
    return groups.map(({ runs, first, last }) => ({ runs, name: prefix + (first === last ? `lane ${first}` : `lanes ${first}-${last}`) }));
  });
}

/** Each state has a texture as well as a colour. */
function texture(context, name, styles) {
  const tile = Object.assign(document.createElement("canvas"), { width: 8, height: 8 });
  const pen = tile.getContext("2d");
  pen.fillStyle = styles.getPropertyValue(`--${name}-fill`);
  pen.fillRect(0, 0, 8, 8);
  pen.strokeStyle = styles.getPropertyValue(`--${name}`);
  pen.stroke(new Path2D({ spinning: "M0 8L8 0", parked: "M0 4.5h8", waiting: "M3 4.5h2", barrier: "M4.5 0v8" }[name]));
  return context.createPattern(tile, "repeat");
}

class Timeline {
  constructor(trace, seek) {
    let rows = histories(trace);
    // Lanes that only start and exit are left out where others have more to tell.
    const busy = rows.filter(({ runs }) => runs.some(([, letter]) => !"r.".includes(letter)));
    if (busy.length && rows.length > 4) rows = busy;
    this.rows = rows;
    this.length = trace.frames.length + 1;
    this.canvas = element("canvas");
    this.cursor = element("div", "cursor");
    this.slider = Object.assign(element("input"), { type: "range", min: 0, max: trace.frames.length, value: 0 });
    this.slider.setAttribute("aria-label", "Position in the run");
    this.slider.addEventListener("input", () => seek(this.slider.valueAsNumber));
    const named = rows.length <= 5 ? rows : [rows[0], { name: "⋮" }, rows.at(-1)];
    this.node = element("div", "timeline",
      element("div", "names", named.map((row) => element("span", "", row.name))),
      element("div", "track", this.canvas, this.cursor, this.slider));
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  draw() {
    const { clientWidth: width, clientHeight: height } = this.canvas, styles = getComputedStyle(this.canvas);
    if (!width) return;
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const context = this.canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const fills = new Map(Object.values(STATES).map((state) => [state, texture(context, state.name, styles)]));
    const unit = width / this.length, pitch = height / this.rows.length, thickness = pitch > 8 ? pitch - 2 : pitch;
    this.rows.forEach(({ runs }, row) => runs.forEach(([from, letter], index) => {
      const extent = ((runs[index + 1]?.[0] ?? this.length) - from) * unit;
      context.fillStyle = fills.get(stateOf(letter));
      context.fillRect(from * unit, row * pitch, extent, thickness);
      if (holdsLock(letter)) {
        const bar = Math.max(thickness / 4, Math.min(thickness, 3));
        context.fillStyle = styles.color;
        context.fillRect(from * unit, row * pitch + thickness - bar, extent, bar);
      }
    }));
  }

  show(position) {
    this.slider.value = position;
    this.cursor.style.left = `${(100 * (position + 0.5)) / this.length}%`;
  }
}
