// Joins the parts of the page: the keys, the list of classes, and keeping up with the server.

import { ask, request } from "./api.js";
import { showDetail } from "./detail.js";
import { $, counted, element, hideProblem, oneAtATime, showProblem, tryAgain, whole } from "./dom.js";
import * as grid from "./grid.js";
import { CLASS_KEYS, changes, classButton, give, known, labelOf, learn, save, undo } from "./labels.js";
import * as map from "./map.js";
import { showProgress } from "./progress.js";
import * as views from "./views.js";

const POLL_MS = 2000;
let zoom = 1;
let lost = false;
let shownState = "";

function repaint() {
  grid.paint();
  showDetail(grid.selected(), label);
}

function label(name) {
  const galaxy = grid.selected();
  if (!galaxy || galaxy.tile.matches(".loading")) return;
  give(name, [galaxy]);
  grid.advance();
}

function labelAllInView(name) {
  const waiting = $("detail").open ? [] : grid.waitingInView();
  if (!waiting.length) return;
  give(name, waiting);
  grid.turnPage(waiting.at(-1));
}

// Runs something that the user asked for, and says so if it fails.
async function attempt(work) {
  try {
    await work();
  } catch (error) {
    showProblem(error.message);
  }
}

function classRow(each, index) {
  const button = classButton(each, index, (event) => (event.shiftKey ? labelAllInView : label)(each.name));
  button.append(element("span", { className: "count" }, whole(each.count)));
  const onclick = () => attempt(() => ask("classes/remove", { name: each.name }).then(refresh));
  const remove = element("button", { className: "plain", title: "Remove this class", onclick }, "✕");
  return element("li", {}, button, ...(each.count ? [] : [remove]));
}

function showState(state) {
  document.title = `${state.name} · fusion explore`;
  $("name").textContent = state.name;
  $("size").textContent = counted(state.galaxies, ...["galaxy", "galaxies"].map((noun) => (state.simulated ? `simulated ${noun}` : noun)));
  $("outdated").hidden = !state.outdated;
  $("export").disabled = !state.own_labels;
  Object.assign(known, { classes: state.classes, revision: state.revision });
  $("classes").replaceChildren(...state.classes.map(classRow));
  views.describe();
  showProgress(state.progress, views.target("next"));
  map.recolour();
}

// Fetches the refitted estimates, and whatever another tab has changed.
const refresh = oneAtATime(async () => {
  try {
    const { labels, ...state } = await ask("state", { rows: grid.galaxies.map((galaxy) => galaxy.row) });
    learn({ revision: state.revision, labels });
    const spelled = JSON.stringify([state, views.target("next")]);
    if (spelled !== shownState) showState(state);
    shownState = spelled;
    repaint();
    if (!lost) return;
    lost = false;
    tryAgain();
    save();
    views.fill();
    grid.reloadBroken();
  } catch (error) {
    if (!lost && $("saved").dataset.state !== "failed") showProblem(error.message, refresh);
    lost = true;
  }
});

function open() {
  if ($("detail").open) $("detail").close();
  else if (grid.selected()) $("detail").showModal();
  repaint();
}

function withSelected(work) {
  const galaxy = grid.selected();
  $("detail").close();
  if (galaxy) work(galaxy.row);
}

const moreLikeThis = () => withSelected((row) => views.show("like", { like: [row], unlike: [] }));

function zoomBy(step) {
  zoom = Math.max(1, Math.min(4, zoom + step));
  document.documentElement.style.setProperty("--zoom", zoom);
}

function focus(id) {
  $("detail").close();
  $(id).select();
  $(id).focus();
}

function removeLabel() {
  if (grid.selected() && labelOf(grid.selected().row).label) give("", [{ ...grid.selected(), chosen: "hand" }]);
}

const KEYS = {
  arrowleft: () => grid.move(-1),
  arrowright: () => grid.move(1),
  arrowup: () => grid.move(-grid.columns()),
  arrowdown: () => grid.move(grid.columns()),
  enter: open,
  " ": open,
  backspace: removeLabel,
  delete: removeLabel,
  u: undo,
  l: moreLikeThis,
  a: () => withSelected((row) => views.addExample(row, "like")),
  x: () => withSelected((row) => views.addExample(row, "unlike")),
  n: () => focus("new-class-name"),
  "/": () => focus("find-text"),
  m: map.enlarge,
  "?": () => $("keys").showModal(),
  "+": () => zoomBy(0.5),
  "=": () => zoomBy(0.5),
  "-": () => zoomBy(-0.5),
};

// Returns what a key does, if anything.
function actionFor(event) {
  const key = event.key.toLowerCase();
  if (event.target.matches("input, select")) return key === "escape" && (() => $("grid").focus());
  if (event.ctrlKey || event.metaKey || event.altKey) return key === "z" && !event.shiftKey && undo;
  const covering = document.querySelector("#keys[open], #large-map[open]");
  if (covering) return ["m", "?"].includes(key) && (() => covering.close());
  if (event.target.matches("button, a") && ["enter", " "].includes(key)) return null;
  // A digit is known by its place on the keyboard, since Shift and the layout change what it types.
  const digit = event.code.match(/^(?:Digit|Numpad)(\d)$/)?.[1];
  const chosen = known.classes[CLASS_KEYS.indexOf(digit ?? key.toUpperCase())];
  if (!chosen || key.startsWith("arrow")) return KEYS[key];
  return () => (event.shiftKey ? labelAllInView : label)(chosen.name);
}

addEventListener("keydown", (event) => {
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  // A key that is held down must not label galaxies that nobody has looked at.
  if (!event.repeat || event.key.startsWith("Arrow")) action();
});

// After a click, Enter and Space should open the selected galaxy, and not press the button again.
addEventListener("click", (event) => {
  if (event.detail) event.target.closest("button")?.blur();
});

$("find").onsubmit = (event) => {
  event.preventDefault();
  if ($("find-text").value.trim()) views.show("find", { text: $("find-text").value });
};
$("new-class").onsubmit = (event) => {
  event.preventDefault();
  const name = $("new-class-name").value.trim();
  $("new-class-name").value = "";
  $("grid").focus();
  if (!name) return;
  attempt(async () => {
    await ask("classes", { name });
    hideProblem();
    refresh();
  });
};
$("export").onclick = () =>
  attempt(async () => {
    const href = URL.createObjectURL(await (await request("labels.csv")).blob());
    element("a", { href, download: "labels.csv" }).click();
  });
$("zoom-in").onclick = KEYS["+"];
$("zoom-out").onclick = KEYS["-"];
$("undo").onclick = undo;
$("show-keys").onclick = KEYS["?"];
$("detail-like").onclick = moreLikeThis;
for (const dialog of document.querySelectorAll("dialog")) dialog.setAttribute("closedby", "any");

grid.events.addEventListener("open", open);
grid.events.addEventListener("like", moreLikeThis);
grid.events.addEventListener("select", () => {
  map.mark(grid.selected()?.row);
  showDetail(grid.selected(), label);
  views.fill();
});
map.events.addEventListener("pick", (event) => views.show("near", { place: event.detail }));
views.events.addEventListener("target", refresh);
changes.addEventListener("waiting", repaint);
changes.addEventListener("saved", () => {
  repaint();
  refresh();
});
changes.addEventListener("undone", (event) => {
  const index = grid.galaxies.findIndex((galaxy) => galaxy.row === event.detail[0]);
  if (index >= 0) grid.select(index);
  repaint();
  refresh();
});

grid.clear(grid.columns() * grid.rowsInView());
map.loadMap();
await refresh();
views.show("next");
setInterval(() => document.hidden || refresh(), POLL_MS);
