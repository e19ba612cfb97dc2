// One cutout opened large, with its values.

import { ask, cutoutAddress } from "./api.js";
import { $, element } from "./dom.js";
import { classButton, known, labelOf } from "./labels.js";

const HOW = { random: "drawn at random", model: "chosen by the model", hand: "chosen by hand", catalogue: "from the catalogue" };
let shownRow = null;

function table({ title, values }) {
  const rows = values.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
  return [element("h3", {}, title), element("dl", {}, ...rows)];
}

async function fetchValues(row) {
  $("detail-values").replaceChildren();
  $("detail-sky").hidden = true;
  try {
    const { tables, sky_viewer: address, failure } = await ask(`galaxies/${row}`);
    if (row !== shownRow) return;
    $("detail-values").replaceChildren(element("p", {}, failure), ...tables.flatMap(table));
    Object.assign($("detail-sky"), { href: address, hidden: !address });
  } catch (error) {
    if (row === shownRow) $("detail-values").textContent = error.message;
  }
}

// Shows a galaxy in the dialog, if that is open. `give` is called with the name of a class that is clicked.
export function showDetail(galaxy, give) {
  if (!$("detail").open || !galaxy) {
    shownRow = null;
    return;
  }
  const { label, chosen, unsaved } = labelOf(galaxy.row);
  $("detail-id").textContent = galaxy.id;
  const words = label ? [element("b", {}, label), unsaved ? " (not saved yet)" : ` (${HOW[chosen]})`] : ["No label"];
  $("detail-label").replaceChildren(...words);
  if (galaxy.row === shownRow) return;
  shownRow = galaxy.row;
  $("detail-classes").replaceChildren(...known.classes.map((each, at) => classButton(each, at, () => give(each.name))));
  // A new element, since the old one would show the last galaxy until this one has loaded.
  const image = element("img", { id: "detail-image", alt: "The cutout", src: cutoutAddress(galaxy.row, true) });
  $("detail-image").replaceWith(image);
  fetchValues(galaxy.row);
}
