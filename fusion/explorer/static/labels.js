// The classes and labels as this tab knows them. A label counts as saved only once the server has it on disk.

import { ask } from "./api.js";
import { $, counted, element, hideProblem, oneAtATime, showProblem } from "./dom.js";

export const CLASS_KEYS = [..."1234567890QWERTY"];
const COLOURS = ["#f5b84a", "#6cb6ff", "#6fd39a", "#ff8fa3", "#c79bff", "#5fd9d9", "#ff9c5b", "#d3de6b", "#d9b79c", "#c3ccd8"];
const UNDO_KEPT = 500;
// A tunnel that has hung gives no error, and the user must learn that labels are not being saved.
const PATIENCE_MS = 60_000;

export const known = { classes: [], revision: -1 };
export const changes = new EventTarget();
const saved = new Map();
const jobs = [];
// Undo takes back this tab's own labels, whatever another tab has done since. The key holds the token, so that a
// later server on this port, which may have another work folder, does not inherit the numbers.
const historyKey = `undo ${location.search}`;
const history = JSON.parse(sessionStorage.getItem(historyKey) ?? "[]");
let failed = false;
let sending = null;

export const colourAt = (index) => COLOURS[index % COLOURS.length];
export const colourOf = (name) => colourAt(Math.max(0, known.classes.findIndex((each) => each.name === name)));

export function classButton({ name }, index, onclick) {
  const parts = [element("kbd", {}, CLASS_KEYS[index] ?? "·"), element("span", { className: "clip" }, name)];
  const button = element("button", { className: "class", title: name, onclick }, ...parts);
  button.style.setProperty("--colour", colourAt(index));
  return button;
}

// Returns a galaxy's `label`, how it was `chosen`, and whether it is still `unsaved`.
export function labelOf(row) {
  for (const job of jobs.toReversed()) {
    const galaxy = job.galaxies?.find((each) => each.row === row);
    if (galaxy) return { label: job.label, chosen: galaxy.chosen, unsaved: true };
  }
  return saved.get(row) ?? { label: "", chosen: "" };
}

// Takes in the labels that came with an answer, unless this tab has since heard of newer ones.
export function learn({ revision, labels }) {
  for (const each of labels) {
    if (revision >= (saved.get(each.row)?.revision ?? -1)) saved.set(each.row, { ...each, revision });
  }
}

function announce(kind, detail) {
  const unsaved = jobs.reduce((sum, job) => sum + (job.galaxies?.length ?? 1), 0);
  const state = failed ? "failed" : unsaved ? "saving" : "saved";
  const words = { failed: `${counted(unsaved, "change")} not saved`, saving: "Saving…", saved: "✓ All labels saved" };
  $("saved").dataset.state = state;
  $("saved").textContent = words[state];
  $("undo").disabled = !history.length && !jobs.length;
  changes.dispatchEvent(new CustomEvent(kind, { detail }));
}

async function carryOut({ label, galaxies }) {
  if (!galaxies && !history.length) return [];
  const [path, body] = galaxies ? ["labels", { label, galaxies }] : ["undo", { action: history.at(-1) }];
  const answer = await ask(path, body, AbortSignal.timeout(PATIENCE_MS));
  if (galaxies) history.push(answer.action);
  else history.pop();
  sessionStorage.setItem(historyKey, JSON.stringify(history.slice(-UNDO_KEPT)));
  learn(answer);
  return answer.labels.map((each) => each.row);
}

// Sends the changes in the order that they were made. One that fails waits, with all after it, to be sent again.
export const save = oneAtATime(async () => {
  while (jobs.length) {
    try {
      sending = jobs[0];
      const rows = await carryOut(sending);
      hideProblem(save);
      failed = false;
      announce(jobs.shift().galaxies ? "saved" : "undone", rows);
    } catch (error) {
      failed = true;
      sending = null;
      showProblem(`Your last labels are not saved. ${error.message}`, save);
      announce("waiting");
      return;
    }
  }
});

function enqueue(job) {
  jobs.push(job);
  announce("waiting");
  save();
}

export const give = (label, galaxies) => enqueue({ label, galaxies: galaxies.map(({ row, chosen }) => ({ row, chosen })) });

export function undo() {
  // A label that is not yet on its way is simply dropped.
  if (!jobs.at(-1)?.galaxies || jobs.at(-1) === sending) return enqueue({});
  const rows = jobs.pop().galaxies.map((galaxy) => galaxy.row);
  if (failed && !jobs.length) {
    failed = false;
    hideProblem(save);
  }
  announce("undone", rows);
}

$("undo").disabled = !history.length;
addEventListener("beforeunload", (event) => jobs.length && event.preventDefault());
