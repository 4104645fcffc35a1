// A pipeline at a glance: a row for each role, stage and barrier, with time to the right.

/** By how an account says that a stretch of a track looks. The glyph repeats what the colour says. */
const LOOKS = { working: "▸", waiting: "w", stuck: "✗", exited: "·", empty: "", filling: "◢", full: "■", draining: "◣", fresh: "", counting: "" };

const stretch = (look, number) => element("span", `stretch ${look}`, look === "stuck" ? LOOKS.stuck : number ?? LOOKS[look]);

function trackLegend() {
  const entry = (look, number, meaning) => element("span", "", stretch(look, number), meaning);
  return [
    entry("working", 2, "at stage 2"),
    ...["waiting", "stuck", "exited", "empty", "filling", "full", "draining"].map((look) => entry(look, null, look)),
    entry("counting", 1, "phase 1 under way"),
  ];
}

class Tracks {
  constructor(tracks, last, seek) {
    Object.assign(this, { tracks, length: last + 1 });
    this.cursor = element("div", "cursor");
    this.slider = Object.assign(element("input"), { type: "range", min: 0, max: last, value: 0 });
    this.slider.setAttribute("aria-label", "Position in the run");
    this.slider.addEventListener("input", () => seek(this.slider.valueAsNumber));
    this.states = tracks.map(() => element("span"));
    const rows = tracks.flatMap((track, index) => {
      const parts = [element("span", "name", track.name), this.drawStrip(track), this.states[index]];
      if (index > 0 && track.kind !== tracks[index - 1].kind) parts.forEach((part) => (part.style.marginTop = ".4rem"));
      parts.forEach((part) => part.style.setProperty("--row", index + 1));
      return parts;
    });
    const grid = element("div", "grid", rows, element("div", "track", this.cursor, this.slider));
    grid.style.setProperty("--rows", tracks.length);
    this.node = element("div", "tracks", grid);
  }

  drawStrip({ changes }) {
    const starts = changes.filter((it, index) => index === 0 || it.look !== changes[index - 1].look || it.number !== changes[index - 1].number);
    return element("div", "strip", starts.map(({ position, look, number }, index) => {
      const node = stretch(look, number);
      node.style.flexGrow = (starts[index + 1]?.position ?? this.length) - position;
      return node;
    }));
  }

  draw() {}

  show(position) {
    this.slider.value = position;
    this.cursor.style.left = `${(100 * (position + 1)) / this.length}%`;
    this.tracks.forEach(({ changes }, index) => {
      const { look, text } = changes.findLast((change) => change.position <= position) ?? changes[0];
      Object.assign(this.states[index], { className: `now-is ${look}`, textContent: text, title: text });
    });
  }
}
