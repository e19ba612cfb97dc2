// The estimates of progress, in words. Each comes from the random galaxies alone, and has its 95% interval.

import { $, counted, element, whole } from "./dom.js";

const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);
const small = (words) => element("small", {}, words);
const bold = (words) => element("b", {}, words);

function bar({ value, low, high }) {
  const [span, mark] = [element("span"), element("i")];
  Object.assign(span.style, { left: `${100 * low}%`, right: `${100 * (1 - high)}%` });
  mark.style.left = `${100 * value}%`;
  return element("div", { className: "range" }, span, ...(value === undefined ? [] : [mark]));
}

function found(name, { labelled, at_random: drawn, total, found: share }) {
  const start = [bold(name), `: ${whole(labelled)} found`];
  if (!total) return element("div", {}, ...start, small("Label some random galaxies to learn how many there are."));
  if (!drawn) {
    const words = `No random galaxy is one yet, so there could be up to ${whole(total.high)}.`;
    return element("div", {}, ...start, bar({ low: share.low, high: 1 }), small(words));
  }
  const words =
    `The sample holds ${whole(total.low)} to ${whole(total.high)}, ` +
    `so you have ${percent(share.low)} to ${percent(share.high)} of them.`;
  return element("div", {}, ...start, ` of about ${whole(total.value)}`, bar(share), small(words));
}

function accuracy({ accuracy: score, chance }) {
  if (!score) return element("div", {}, "Accuracy: not known yet", small("It needs random galaxies of two classes."));
  const words = `${percent(score.low)} to ${percent(score.high)}. Always naming the commonest class gets ${percent(chance)}.`;
  return element("div", {}, "Accuracy: ", bold(percent(score.value)), bar(score), small(words));
}

export function showProgress(progress, sought) {
  if (!progress.labelled) {
    const words = "No labels yet. Estimates will appear here, from the random galaxies in “Label next”.";
    $("progress").replaceChildren(element("p", { className: "quiet" }, words));
    return;
  }
  const parts = [element("p", {}, bold(counted(progress.labelled, "label")), `, ${whole(progress.at_random)} drawn at random`)];
  if (Object.hasOwn(progress.classes, sought)) parts.push(found(sought, progress.classes[sought]));
  parts.push(accuracy(progress));
  if (progress.passed_over) {
    const skipped = counted(progress.passed_over, "random galaxy", "random galaxies");
    const words = `Skipped: ${skipped}. That can bias these figures, so click “Label next” to go back.`;
    parts.push(element("p", { className: "caution" }, words));
  }
  $("progress").replaceChildren(...parts);
}
