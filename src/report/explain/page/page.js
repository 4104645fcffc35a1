// The choice of kernel, playback and the theme. The address's fragment keeps the place, as #kernel,position,position.

const { input, accounts } = JSON.parse(byId("data").textContent);
let sides = [], timer = null;

function open(index, positions = []) {
  const account = accounts[index];
  pause();
  sides = account.sides.map((side) => new Side(side));
  document.title = `${account.kernel} in ${input}`;
  byId("kernel").textContent = account.kernel;
  byId("kernels").value = index;
  byId("comparison").hidden = !account.comparison;
  byId("comparison").textContent = account.comparison;
  document.body.className = sides.length > 1 ? "two" : "one";
  byId("sides").replaceChildren(...sides.map((side) => side.node));
  byId("reasons").replaceChildren(...sides.map((side) => side.drawReasons()));
  const laneLegend = () => [
    ...Object.entries(STATES).map(([letter, state]) => element("span", "", paintLane(element("span"), letter), meaningOf(state))),
    element("span", "", paintLane(element("span"), "R"), "holds a lock"),
  ];
  byId("legend").replaceChildren(
    ...(sides.some((side) => side.tracks.length === 0) ? laneLegend() : []),
    ...(sides.some((side) => side.tracks.length > 0) ? trackLegend() : []),
    element("span", "keys", "← → step · Shift ← → event · Space play · below: why, and the fix ↓"));
  sides.forEach((side, number) => side.jump(positions[number] || 0));
}

function remember() {
  history.replaceState(null, "", `#${[byId("kernels").value, ...sides.map((side) => side.position)]}`);
}

function pause() {
  clearTimeout(timer);
  timer = null;
  byId("play").textContent = "Play";
}

const isOver = () => sides.every((side) => side.position === side.last);

function tick() {
  sides.forEach((side) => side.advance(side.position + 1));
  if (isOver()) return pause(), remember();
  // An event takes longer to read than an instruction.
  const isEvent = sides.some((side) => side.position < side.last && side.trace.frames[side.position - 1].weight === "major");
  timer = setTimeout(tick, byId("speed").value * (isEvent ? 3 : 1));
}

function playOrPause() {
  if (timer !== null) return pause(), remember();
  if (isOver()) sides.forEach((side) => side.jump(0));
  byId("play").textContent = "Pause";
  tick();
}

const mover = (move) => () => {
  pause();
  sides.forEach(move);
  remember();
};
const forward = (to) => () => isOver() || mover((side) => side.advance(to(side)))();

function followAddress() {
  const [index, ...positions] = location.hash.slice(1).split(",").map((number) => Number.parseInt(number));
  open(accounts[index] ? index : 0, positions);
}

const redraw = () => sides.forEach((side) => side.timeline.draw());
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function setTheme(isDark) {
  document.documentElement.classList.toggle("dark", isDark);
  redraw();
}

const actions = {
  start: mover((side) => side.jump(0)),
  back: mover((side) => side.retreat(side.position - 1)),
  step: forward((side) => side.position + 1),
  event: forward((side) => side.nextEvent(1)),
  end: mover((side) => side.jump(side.last)),
  play: playOrPause,
  theme: () => setTheme(!document.documentElement.classList.contains("dark")),
};
const previousEvent = mover((side) => side.retreat(side.nextEvent(-1)));

for (const [id, action] of Object.entries(actions)) {
  // After a click by mouse, Space should play and not press that button again.
  byId(id).addEventListener("click", (click) => (action(), click.detail > 0 && click.target.blur()));
}

document.addEventListener("keydown", (key) => {
  const action = {
    ArrowRight: key.shiftKey ? actions.event : actions.step,
    ArrowLeft: key.shiftKey ? previousEvent : actions.back,
    PageDown: actions.event,
    PageUp: previousEvent,
    Home: actions.start,
    End: actions.end,
    " ": !key.target.matches("button") && actions.play,
    t: actions.theme,
    T: actions.theme,
  }[key.key];
  // A list that has the focus keeps ↑, ↓ and Enter, which are all that it needs.
  if (!action || key.ctrlKey || key.altKey || key.metaKey) return;
  key.preventDefault();
  action();
});

byId("sides").addEventListener("input", pause);
byId("sides").addEventListener("change", remember);
byId("input").textContent = input;
byId("kernels").append(...accounts.map((account, index) => new Option(account.kernel, index)));
byId("kernels").hidden = accounts.length < 2;
byId("kernel").hidden = accounts.length > 1;
byId("kernels").addEventListener("change", (change) => (open(Number(change.target.value)), remember(), change.target.blur()));
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
setTheme(prefersDark.matches);
addEventListener("resize", () => sides.forEach((side) => side.fitChain()));
addEventListener("hashchange", followAddress);
followAddress();
