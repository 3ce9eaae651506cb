// The diff viewer, for held changes and for a preview.

import { badge, code, h } from "./dom.js";

/** Files are open from the start until this many lines are drawn. Others are drawn when they are opened. */
const OPEN_LINES = 2000;
const LONG_FILE = 500;

/** `text`, with the part that differs from `other` marked. */
function marked(text, other) {
  const [mine, theirs] = [text, other].map((line) => line.match(/[\p{L}\p{M}\p{N}_]+|[^]/gu) ?? []);
  const most = Math.min(mine.length, theirs.length);
  let [start, end] = [0, 0];
  while (start < most && mine[start] === theirs[start]) start++;
  while (start + end < most && mine.at(-1 - end) === theirs.at(-1 - end)) end++;
  const [before, changed, after] = [[0, start], [start, mine.length - end], [mine.length - end]].map(
    (range) => mine.slice(...range).join(""),
  );
  return (before + after).trim() ? [before, h("mark", {}, changed), after] : text;
}

/** Pairs the lines of each run of removals with those of an equally long run of additions after it. */
function partners(patch) {
  const pairs = new Map();
  const signs = patch.map(([, text]) => text[0]).join("");
  for (const { index, 1: removed, 2: added } of signs.matchAll(/(-+)(\+*)/g)) {
    if (removed.length !== added.length) continue;
    for (let line = index; line < index + removed.length; line++) {
      pairs.set(line, line + removed.length).set(line + removed.length, line);
    }
  }
  return pairs;
}

function patchView(patch) {
  const pairs = partners(patch);
  let [before, after] = [0, 0];
  return h(
    "div.patch",
    {},
    patch.map(([style, line], index) => {
      if (style === "faint") {
        const hunk = line.match(/^@@ -(\d+)\S* \+(\d+)/);
        if (hunk) [before, after] = hunk.slice(1).map(Number);
        return h("div.hunk", {}, line);
      }
      const text = pairs.has(index)
        ? marked(line.slice(1), patch[pairs.get(index)][1].slice(1))
        : line.slice(1);
      return h(
        `div.row.${style}`,
        {},
        h("span.number", { ariaHidden: "true" }, style !== "added" && before++),
        h("span.number", { ariaHidden: "true" }, style !== "removed" && after++),
        h("span.sign", {}, line[0]),
        code(text),
      );
    }),
  );
}

function fileView(change, isOpen) {
  const title = [
    badge(change.kind),
    change.is_protected && badge("protected"),
    change.is_conflict && badge("conflict"),
    h("span.name", {}, change.from && [code(change.from), h("span.faint", {}, " → ")], code(change.path)),
    h("span.about", {}, change.facts),
  ];
  if (!change.patch.length) return h("div.title", {}, title);
  const details = h(
    "details",
    { open: isOpen },
    h("summary.title", {}, title),
    isOpen && patchView(change.patch),
  );
  details.ontoggle = () => details.children.length === 1 && details.append(patchView(change.patch));
  return details;
}

/** Keys are paths in hex, and 2f is a slash. */
const isBeneath = (inner, outer) => inner.key.startsWith(outer.key.replace(/(2f)?$/, "2f"));

/** With `onChoice`, each entry has a checkbox. `chosen()` lists the ticked entries. */
export function diffView(diff, onChoice) {
  const entries = [...diff.changes, ...diff.folded.map((fold) => ({ ...fold, kind: "folded", patch: [] }))];
  const boxes = new Map();
  const checkbox = (entry) => {
    const box = h("input", { type: "checkbox", checked: true, ariaLabel: `Choose ${entry.path}` });
    // A chosen folder takes all that is beneath it, so the ticks say so too.
    box.onchange = () => {
      const isTied = (other) => (box.checked ? isBeneath(other, entry) : isBeneath(entry, other));
      for (const other of entries.filter(isTied)) boxes.get(other).checked = box.checked;
      onChoice();
    };
    boxes.set(entry, box);
    return box;
  };
  let room = OPEN_LINES;
  const view = (entry) => {
    const isAlarming = entry.is_protected || entry.is_conflict;
    const isOpen = entry.patch.length <= LONG_FILE && (isAlarming || entry.patch.length <= room);
    if (isOpen) room -= entry.patch.length;
    return fileView(entry, isOpen);
  };
  const file = (entry) =>
    h(
      `div.file${entry.is_protected || entry.is_conflict ? ".alarming" : ""}`,
      {},
      onChoice && checkbox(entry),
      view(entry),
    );
  return {
    element: h("div.diff", {}, entries.map(file)),
    entries,
    chosen: () => entries.filter((entry) => boxes.get(entry).checked),
    chooseAll: (isChosen) => boxes.forEach((box) => (box.checked = isChosen)),
  };
}
