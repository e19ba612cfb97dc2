// What the grid lists: the tabs, the examples, the class that is sought, and fetching more as they are needed.

import { ask, cutoutAddress } from "./api.js";
import { $, element, hideProblem, oneAtATime, showProblem } from "./dom.js";
import * as grid from "./grid.js";
import { known, learn } from "./labels.js";

const WELCOME =
  "Start by adding a class for what you seek and one for the rest, such as “ring” and “other”. Then find your " +
  "examples by id, or select any galaxy and press L for more like it. A class's number key labels the selected galaxy.";
// `any` is the choice of no class, in the views that have a menu of classes.
const VIEWS = {
  next: {
    hint: "The most useful to label, with random ones mixed in to measure progress. Label them all: Shift + a class's key does the rest in view.",
    empty: "No galaxy is left to label.",
    aim: "Aim",
    any: "Tell all classes apart",
    prefix: "Find more: ",
  },
  best: {
    hint: "The unlabelled galaxies that your labels so far rank highest. Click the tab again to rank afresh.",
    empty: "Nothing to rank. Label a galaxy with this class first.",
    aim: "Class",
  },
  like: {
    hint: "Most alike first. A adds the selected galaxy as an example, and X as one to be unlike. Click an example to drop it.",
    empty: "Select a galaxy in another tab, and press L.",
  },
  outliers: {
    hint: "The galaxies least like the rest. Faulty images are left out, and checking for them takes a moment the first time.",
    empty: "There are no outliers to show.",
  },
  labelled: { hint: "Newest first. Press a class's key to correct a label.", empty: "No labels yet.", aim: "Class", any: "All" },
  find: { hint: "Galaxies whose ids match. Part several ids with spaces or commas.", empty: "No galaxy has such an id." },
  near: { hint: "The galaxies nearest the place that you clicked on the map.", empty: "The map is not ready." },
};

export const events = new EventTarget();
const query = { view: "next", like: [], unlike: [], text: "", place: [0, 0] };
const targets = JSON.parse(sessionStorage.getItem("targets") ?? "{}");
// Aborted when the view changes, so that a slow list does not hold up the next.
let current = new AbortController();
let exhausted = true;

// Returns the class that a view is about, or "". With two classes, the first is taken for the one that is sought.
export function target(view = query.view) {
  const names = known.classes.map((each) => each.name);
  if (names.includes(targets[view]) || targets[view] === "") return targets[view];
  if (view === "best") return target("next") || (names[0] ?? "");
  return view === "next" && names.length <= 2 ? (names[0] ?? "") : "";
}

function exampleButton(row, kind) {
  const onclick = () => show("like", { [kind]: query[kind].filter((other) => other !== row) });
  const image = element("img", { src: cutoutAddress(row), alt: `Drop this example (${kind})` });
  return element("button", { className: kind, title: "Drop this example", onclick }, image);
}

export function describe() {
  const { hint, aim, any, prefix = "" } = VIEWS[query.view];
  for (const tab of document.querySelectorAll("[data-view]")) {
    tab.setAttribute("aria-current", tab.dataset.view === query.view);
    tab.hidden &&= tab.dataset.view !== query.view;
  }
  const welcome = known.revision >= 0 && query.view === "next" && !known.classes.some((each) => each.count);
  $("about").classList.toggle("welcome", welcome);
  $("hint").textContent = welcome ? WELCOME : hint;
  $("aim").hidden = !aim || !known.classes.length;
  $("aim-words").textContent = aim;
  const options = known.classes.map(({ name }) => new Option(prefix + name, name));
  if (any) options.unshift(new Option(any, ""));
  const spelled = (list) => JSON.stringify([...list].map((option) => option.textContent));
  // Replacing the options would close the menu under the user's hand.
  if (spelled(options) !== spelled($("target").options)) $("target").replaceChildren(...options);
  $("target").value = target();
}

// Returns how many more galaxies the grid should have. The queue is kept short, so that it follows the newest labels.
function wanted() {
  return exhausted ? 0 : grid.lacking(query.view === "next" ? 0 : 2);
}

export const fill = oneAtATime(async () => {
  const [count, { signal }] = [Math.min(wanted(), 500), current];
  if (count <= 0) return;
  try {
    const skip = grid.galaxies.map((galaxy) => galaxy.row);
    const answer = await ask("galaxies", { ...query, target: target(), count, skip }, signal);
    if (signal.aborted) return;
    hideProblem(fill);
    exhausted = answer.galaxies.length < count;
    learn(answer);
    grid.append(answer.galaxies, exhausted);
    $("empty").textContent = grid.galaxies.length ? "" : VIEWS[query.view].empty;
  } catch (error) {
    if (signal.aborted) return;
    if (!grid.galaxies.length) grid.clear(0);
    // Word of unsaved labels matters more, and must stay.
    if ($("problem").hidden) showProblem(error.message, fill);
  }
});

export function show(view, changed = {}) {
  Object.assign(query, changed, { view });
  current.abort();
  current = new AbortController();
  exhausted = false;
  const examples = ["like", "unlike"].flatMap((kind) => query[kind].map((row) => exampleButton(row, kind)));
  $("examples").replaceChildren(...(view === "like" ? examples : []));
  $("empty").textContent = "";
  describe();
  grid.clear(grid.columns() * grid.rowsInView());
  $("grid").focus();
  fill();
}

// Adds a galaxy to the examples, as one to be "like" or "unlike".
export function addExample(row, kind) {
  const others = (rows) => rows.filter((other) => other !== row);
  show("like", { like: others(query.like), unlike: others(query.unlike), [kind]: [...others(query[kind]), row] });
}

for (const tab of document.querySelectorAll("[data-view]")) tab.onclick = () => show(tab.dataset.view);
$("scroller").onscroll = fill;
addEventListener("resize", fill);
$("target").onchange = () => {
  targets[query.view] = $("target").value;
  sessionStorage.setItem("targets", JSON.stringify(targets));
  show(query.view);
  events.dispatchEvent(new Event("target"));
};
