// The grid of cutouts, and which of them is selected.

import { cutoutAddress } from "./api.js";
import { $, element } from "./dom.js";
import { colourOf, labelOf } from "./labels.js";

// In pixels, as in the style sheet.
const [GAP, CAPTION] = [8, 21];
const grid = $("grid");
// Events: "select", and "open" or "like" from a tile's buttons.
export const events = new EventTarget();
export const galaxies = [];
let cursor = 0;
let complete = true;

export const selected = () => galaxies[cursor];
export const columns = () => getComputedStyle(grid).gridTemplateColumns.split(" ").length;
const rowHeight = () => (grid.clientWidth + GAP) / columns() + CAPTION;
export const rowsInView = () => Math.max(1, Math.round($("scroller").clientHeight / rowHeight()));

// Returns how many galaxies are lacking to fill the view, and so many rows below it, and one below the selected row.
export function lacking(spareRows) {
  const inView = Math.round($("scroller").scrollTop / rowHeight()) + rowsInView();
  return Math.max(inView + spareRows, Math.floor(cursor / columns()) + 2) * columns() - galaxies.length;
}

// A random draw that falls on a galaxy with a label in the catalogue waits for that to be confirmed.
export function isWaiting({ row, chosen }) {
  const given = labelOf(row);
  return !given.label || (chosen === "random" && given.chosen === "catalogue");
}

// Returns the unlabelled galaxies whose cutouts can be seen, but for a margin of sky.
export function waitingInView() {
  const frame = $("scroller").getBoundingClientRect();
  return galaxies.filter((galaxy) => {
    const box = galaxy.tile.firstChild.getBoundingClientRect();
    const shown = !galaxy.tile.matches(".loading, .broken");
    const margin = box.height / 6;
    return shown && isWaiting(galaxy) && box.top + margin >= frame.top && box.bottom - margin <= frame.bottom;
  });
}

// While more galaxies are to come, the selection may wait just past the end. No key can then relabel the last one.
export function select(index, scroll = true) {
  selected()?.tile.setAttribute("aria-selected", false);
  cursor = Math.max(0, Math.min(index, galaxies.length - (complete ? 1 : 0)));
  const tile = selected()?.tile;
  tile?.setAttribute("aria-selected", true);
  grid.setAttribute("aria-activedescendant", tile?.id ?? "");
  if (scroll) tile?.scrollIntoView({ block: "nearest" });
  events.dispatchEvent(new Event("select"));
}

export const move = (steps) => select(cursor + steps);

// Selects the next unlabelled galaxy, or simply the next if none is left.
export function advance() {
  const index = galaxies.findIndex((galaxy, at) => at > cursor && isWaiting(galaxy));
  select(index < 0 ? cursor + 1 : index);
}

// Moves on from a galaxy, and scrolls the rows that are done out of view.
export function turnPage(last) {
  select(galaxies.indexOf(last), false);
  advance();
  $("scroller").scrollTop = Math.floor(cursor / columns()) * rowHeight();
}

function tileOf(galaxy, index) {
  const image = element("img", { src: cutoutAddress(galaxy.row), alt: "", draggable: false });
  const send = (kind) => () => {
    select(index, false);
    events.dispatchEvent(new Event(kind));
  };
  const tool = (words, kind) => element("button", { tabIndex: -1, onclick: send(kind) }, words);
  const tile = element(
    "figure",
    { className: "tile loading", id: `tile-${index}`, role: "option", ondblclick: send("open") },
    element("div", { className: "picture" }, image),
    element("span", { className: "badge clip" }),
    element("div", { className: "tools" }, tool("More like this", "like"), tool("Open", "open")),
    element(
      "figcaption",
      {},
      element("span", { className: "id clip", title: galaxy.id }, galaxy.id),
      element("span", { className: "note clip" }, galaxy.note),
    ),
  );
  tile.onpointerdown = () => select(index, false);
  image.onload = () => tile.classList.remove("loading", "broken");
  image.onerror = () => tile.classList.replace("loading", "broken");
  return tile;
}

export function reloadBroken() {
  for (const image of grid.querySelectorAll(".broken img")) image.setAttribute("src", image.getAttribute("src"));
}

export function paint() {
  for (const galaxy of galaxies) {
    const { label, unsaved } = labelOf(galaxy.row);
    const badge = galaxy.tile.children[1];
    const words = label && isWaiting(galaxy) ? `${label}: confirm?` : label;
    if (badge.textContent !== words) badge.textContent = words;
    badge.style.setProperty("--colour", colourOf(label));
    galaxy.tile.classList.toggle("unsaved", Boolean(unsaved) || words !== label);
  }
}

// Empties the grid, and shows so many blank tiles until `append` is called.
export function clear(blanks) {
  galaxies.length = 0;
  cursor = 0;
  const blank = () =>
    element("figure", { className: "tile loading" }, element("div", { className: "picture" }), element("figcaption"));
  grid.replaceChildren(...Array.from({ length: blanks }, blank));
  grid.setAttribute("aria-busy", blanks > 0);
  $("scroller").scrollTop = 0;
}

// Adds galaxies, which may be the `last` of the list.
export function append(more, last) {
  if (!galaxies.length) clear(0);
  complete = last;
  grid.classList.toggle("open-ended", !last);
  for (const galaxy of more) {
    galaxy.tile = tileOf(galaxy, galaxies.length);
    galaxies.push(galaxy);
    grid.append(galaxy.tile);
  }
  paint();
  select(cursor, false);
}
