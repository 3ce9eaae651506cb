// The changes that sessions in review mode hold. A diff on screen is replaced only when the operator asks.

import { ask } from "./api.js";
import { diffView } from "./diff.js";
import {
  button,
  choice,
  code,
  confirm,
  counted,
  empty,
  fill,
  h,
  heading,
  latest,
  redraw,
  toast,
} from "./dom.js";
import { guard, unsettle } from "./steady.js";

/** A job can change what is held with no new board. */
const GLANCE_MS = 5000;

function confirmProtected(changes) {
  return confirm(
    "Apply protected files?",
    "Apply with protected files",
    "danger",
    h("p", {}, "Your machine runs these later, outside the jail and with your authority:"),
    h(
      "ul",
      {},
      changes.map(({ path }) => h("li", {}, code(path))),
    ),
    h("label.check", {}, h("input", { type: "checkbox", required: true }), "I have read them"),
  );
}

/** Returns the element, and a function that takes the token of what is held now. */
function reviewView(review, diff, isUnfolded, reload) {
  const settle = async (op, verb, fields) => {
    const { count } = await ask(op, { review: review.id, ...fields });
    toast(`${verb} ${counted(count, "change")}`);
    await reload(isUnfolded);
  };
  const isAll = () => view.chosen().length === view.entries.length;
  const scope = () => ({ token: diff.token, paths: isAll() ? [] : view.chosen().map(({ key }) => key) });
  const apply = guard(
    button(
      "",
      async () => {
        const conflict = view.chosen().find((entry) => entry.is_conflict);
        if (conflict) throw new Error(`${conflict.path} is in conflict. Untick it, or discard it first.`);
        const [fields, guarded] = [scope(), view.chosen().filter((entry) => entry.is_protected)];
        if (guarded.length && !(await confirmProtected(guarded))) return;
        await settle("apply", "Applied", { ...fields, protected: guarded.length > 0 });
      },
      "primary",
    ),
  );
  const discard = guard(
    button(
      "",
      async () => {
        const [fields, warning] = [scope(), h("p", {}, "Discarded changes cannot be brought back.")];
        if (await confirm(`${discard.textContent}?`, "Discard", "danger", warning))
          await settle("discard", "Discarded", fields);
      },
      "danger",
    ),
  );
  const all = h("input", { type: "checkbox", ariaLabel: "Choose all" });
  const note = h("span.note", { role: "status" });
  let isStale = false;

  function refresh() {
    const count = view.chosen().length;
    Object.assign(all, { checked: isAll(), indeterminate: count > 0 && !isAll() });
    // No path at all would mean every path.
    apply.disabled = discard.disabled = isStale || !count;
    fill(apply, `Apply ${isAll() ? "all" : count}`);
    fill(discard, `Discard ${isAll() ? "all" : count}`);
    fill(
      note,
      isStale
        ? [
            h("b.cause", {}, "This has changed since. "),
            button("Show the new diff", () => reload(isUnfolded), "quiet"),
          ]
        : diff.totals,
    );
  }
  const view = diffView(diff, refresh);
  all.onchange = () => {
    view.chooseAll(all.checked);
    refresh();
  };
  refresh();

  const element = [
    h(
      "div.subject",
      {},
      h("h2", { tabIndex: -1 }, code(review.workspace)),
      h("p.faint", {}, `client ${review.client}, session ${review.session}, profile ${review.profile}`),
    ),
    h(
      "div.toolbar.panel",
      {},
      !diff.is_empty && all,
      note,
      h(
        "div.actions",
        {},
        (isUnfolded || diff.folded.length > 0) &&
          button(isUnfolded ? "Fold" : "Unfold", () => reload(!isUnfolded)),
        diff.can_undo && guard(button("Undo last apply", () => settle("undo", "Reversed"))),
        !diff.is_empty && [discard, apply],
      ),
    ),
    ...diff.rescued.map((line) => h("p.alarm", {}, line)),
    view.element,
  ];
  const compare = (token) => {
    if (isStale === (token !== diff.token)) return;
    isStale = !isStale;
    unsettle();
    refresh();
  };
  return { element, compare };
}

export function changesPage(root, signal) {
  const [list, detail] = [h("div.choices", { role: "group", ariaLabel: "Sessions" }), h("div.detail")];
  fill(
    root,
    heading("Changes", "Held by sessions in review mode. Your files are untouched until you apply."),
    h("div.split", {}, list, detail),
  );
  let [reviews, holding, chosen, shown] = [[], [], null, null];
  let [hasJobs, isGlancing, isBehind] = [false, false, false];

  const load = latest(signal, async (signal, review, unfold) => {
    const diff = await ask("diff", { review: review.id, unfold }, signal);
    const hadFocus = detail.contains(document.activeElement);
    shown = reviewView(review, diff, unfold, (unfold) => chosen === review && load(review, unfold));
    fill(detail, shown.element);
    if (hadFocus) detail.querySelector("h2").focus();
    glance();
  });

  function choose(review) {
    [chosen, shown] = [review, null];
    fill(
      detail,
      !review &&
        empty("No changes are held", "Start an assistant or a command with ", code("--mode review"), "."),
    );
    if (review) load(review, false);
    drawList();
  }

  function drawList() {
    redraw(list, [holding, chosen?.id], () =>
      holding.map((review) =>
        choice(
          review.id,
          review.id === chosen?.id,
          () => choose(review),
          h(
            "span",
            {},
            h("b", {}, review.workspace.split("/").at(-1)),
            h("span.faint", {}, `${review.client} · ${review.session}`),
          ),
          h("small", {}, review.totals),
        ),
      ),
    );
  }

  /** One round at a time, however often the board changes. */
  async function glance() {
    isBehind = true;
    if (isGlancing || document.hidden) return;
    for (isGlancing = true; isBehind && !signal.aborted;) {
      isBehind = false;
      const [before, found] = [shown, []];
      for (const review of reviews) {
        const now = await ask("glance", { review: review.id }, signal).catch((error) => ({
          totals: error.message,
        }));
        if (!now.is_empty || now.can_undo || now.rescued.length > 0) found.push({ ...review, ...now });
      }
      holding = found;
      const now = holding.find(({ id }) => id === chosen?.id);
      if (!chosen || (!now && before === shown)) choose(holding[0]);
      else if (shown && before === shown && now.token) shown.compare(now.token);
      drawList();
    }
    isGlancing = false;
  }

  const clock = setInterval(() => (hasJobs || isBehind) && glance(), GLANCE_MS);
  signal.addEventListener("abort", () => clearInterval(clock));
  document.addEventListener("visibilitychange", glance, { signal });
  return (board) => {
    [reviews, hasJobs] = [board.reviews, board.jobs.length > 0];
    glance();
  };
}
