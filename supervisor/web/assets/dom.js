// The parts that pages are built from. A string only ever becomes a text node.

import { guard } from "./steady.js";

const TOAST_MS = 8000;

const nodes = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** Replaces the children of `parent`. Lists are flattened, and false, null and "" are left out. */
export function fill(parent, ...children) {
  const fragment = new DocumentFragment();
  for (const child of nodes(children)) fragment.append(child);
  parent.replaceChildren(fragment);
  return parent;
}

/** An element from `tag.class.class`, its properties and its children. */
export function h(spec, properties, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  if (classes.length) element.classList.add(...classes);
  return fill(element, children);
}

let toastTimer;

export function toast(text, kind = "done") {
  const box = fill(document.getElementById("toast"), h(`p.${kind}`, {}, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(box), TOAST_MS);
}

export function complain(error) {
  if (error.name !== "AbortError") toast(error.message, "failed");
}

/** A button that takes no second press while `action` runs. */
export function button(label, action, kind = "plain") {
  const element = h(`button.${kind}`, { type: "button" }, label);
  element.addEventListener("click", async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    await Promise.resolve().then(action).catch(complain);
    element.ariaBusy = null;
  });
  return element;
}

/** Resolves to whether the operator chose `verb`. */
export function confirm(title, verb, kind, ...body) {
  const dialog = h("dialog", { ariaLabel: title }, h("h2", {}, title), body);
  const cancel = Object.assign(
    button("Cancel", () => dialog.close()),
    { autofocus: true },
  );
  const proceed = () => dialog.querySelector("input:invalid")?.reportValidity() ?? dialog.close("yes");
  dialog.append(h("div.actions", {}, cancel, guard(button(verb, proceed, kind))));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    }),
  );
}

/** Makes a loader whose newer call cancels an older one, as does leaving the page. */
export function latest(pageSignal, load) {
  let running;
  return (...args) => {
    running?.abort();
    running = new AbortController();
    return load(AbortSignal.any([pageSignal, running.signal]), ...args).catch(complain);
  };
}

/** Refills `parent` only if `data` has changed, and keeps the focus on the element of the same `name`. */
export function redraw(parent, data, draw) {
  const drawn = JSON.stringify(data);
  if (parent.drawn === drawn) return;
  const focused = parent.contains(document.activeElement) && document.activeElement.name;
  fill(parent, draw()).drawn = drawn;
  if (focused) parent.querySelector(`[name="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

/** One entry of the list beside a page's detail. */
export function choice(id, isCurrent, choose, ...children) {
  return h(
    "button.choice",
    { type: "button", name: id, ariaCurrent: String(isCurrent), onclick: choose },
    children,
  );
}

export const heading = (title, about) => h("div.heading", {}, h("h1", {}, title), h("p.faint", {}, about));
export const empty = (title, ...about) => h("div.empty", {}, h("h2", {}, title), h("p.faint", {}, about));
export const badge = (text, tone = text) => h(`span.badge.is-${tone}`, {}, text.replaceAll("_", " "));
export const code = (text) => h("code", {}, text);
export const field = (label, input) => h("label.field", {}, h("span", {}, label), input);
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
export const time = (when) => new Date(when).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

export function status({ status, exit_code }) {
  return status === "exited" ? badge(`exit ${exit_code}`, exit_code ? "failed" : "ok") : badge(status);
}

export function select(options, properties) {
  return h(
    "select",
    properties,
    options.map(([value, label]) => h("option", { value }, label)),
  );
}

export const output = (lines, label) => h("pre.output", { tabIndex: 0, ariaLabel: label }, lines.join("\n"));

export function facts(pairs) {
  return h(
    "dl.facts",
    {},
    pairs.map(([name, value]) => value !== "" && [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** On a narrow screen each row becomes a block. */
export function table(headings, rows) {
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      headings.map((name) => h("th", { scope: "col" }, name)),
    ),
  );
  const cell = (content, column) => {
    const element = h("td", {}, content);
    element.dataset.heading = headings[column];
    return element;
  };
  const body = h(
    "tbody",
    {},
    rows.map((cells) => h("tr", {}, cells.map(cell))),
  );
  return h("div.panel", {}, h("table", {}, head, body));
}
