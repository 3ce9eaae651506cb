// The waiting requests: the queue, and one card to answer.

import { ask } from "./api.js";
import { diffView } from "./diff.js";
import { badge, button, choice, code, confirm, empty, field, fill, h, heading } from "./dom.js";
import { latest, output, redraw, select, status, table, time, toast } from "./dom.js";
import { guard, unsettle } from "./steady.js";

const LIFETIMES = [
  ["session", "This session"],
  [3600, "1 hour"],
  [86400, "1 day"],
  [604800, "7 days"],
  [2592000, "30 days"],
];
const USUAL_LIFETIME = 604800;

function timeLeft(endMs) {
  const seconds = Math.max(0, Math.round((endMs - Date.now()) / 1000));
  return `expires in ${seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`}`;
}

/** The command's lines are those behind a bar, which the page draws as their box. */
function cardLines(lines) {
  const spans = (list) => list.map(([style, text]) => h(`span.${style}`, {}, text));
  const isScript = ({ spans: [[style, text]] }) => style === "faint" && text === "│ ";
  const script = lines
    .filter(isScript)
    .map((line) => h("div.line", {}, h("code", {}, spans(line.spans.slice(1)))));
  const others = lines.filter((line) => !isScript(line));
  return [
    h("div.script", { role: "group", ariaLabel: "Command" }, script),
    h(
      "dl.facts",
      {},
      others.map((line) => [h("dt", {}, line.heading), h("dd", {}, spans(line.spans))]),
    ),
  ];
}

function previewView({ ending, output: lines, diff }) {
  return h(
    "section.preview",
    {},
    h("h3", {}, "Preview ", h("span.faint", {}, `${ending} · ${diff.totals}`)),
    lines.length > 0 && output(lines, "The preview's output"),
    diffView(diff).element,
  );
}

/** `answer` and `preview` are bound to this card's id, whatever is selected by the time they run. */
function cardView(card, reason, answer, preview) {
  const always = async (kind) => {
    const lifetime = Object.assign(select(LIFETIMES), { value: USUAL_LIFETIME });
    const wording = [h("p", {}, "This allows ", code(card[kind])), field("For", lifetime)];
    if (!(await confirm(`Approve ${card.id} and save a grant`, "Approve and save", "primary", wording)))
      return;
    const lasts = lifetime.value === "session" ? "session" : { seconds: Number(lifetime.value) };
    await answer("approve", { always: { kind, lasts } });
  };
  const deny = guard(button("Deny", () => answer("deny", { reason: reason.value.trim() || null }), "danger"));
  reason.onkeydown = (event) => {
    if (event.key === "Enter" && !event.isComposing) deny.click();
  };
  const [script, details] = cardLines(card.lines);
  return h(
    "article.card.panel",
    {},
    h(
      "header",
      {},
      h("h2", { tabIndex: -1 }, `Request ${card.id}`),
      badge(card.class),
      h("span.faint", {}, card.lines[0].heading),
      h("span.left.faint", {}, timeLeft(card.expires_ms)),
    ),
    script,
    card.preview && previewView(card.preview),
    details,
    // Last, so that the end of the card has been on screen.
    h(
      "footer",
      {},
      h(
        "div.actions",
        {},
        guard(button("Approve", () => answer("approve"), "primary")),
        card.exact && guard(button("Always this…", () => always("exact"))),
        card.family && guard(button("Always its family…", () => always("family"))),
        guard(button("Preview", preview)),
      ),
      h("div.actions.refusal", {}, reason, deny),
    ),
  );
}

export function cardsPage(root, signal) {
  const [queue, detail, recent] = [
    h("div.choices", { role: "group", ariaLabel: "Queue" }),
    h("div.detail"),
    h("section"),
  ];
  fill(
    root,
    heading("Requests", "Nothing here runs until you answer."),
    h("div.split", {}, queue, detail),
    recent,
  );
  // `chosen` has the id, whether it was previewed, its reason's field, its card, and whether it was answered here.
  let [waiting, chosen] = [[], null];

  const load = latest(signal, async (signal, mine) => {
    const card = await ask("card", { id: mine.id }, signal);
    if (mine !== chosen || mine.isGone || JSON.stringify(card) === JSON.stringify(mine.card)) return;
    const answer = async (op, fields) => {
      mine.isAnswered = true;
      await ask(op, { id: card.id, ...fields }).catch((error) => {
        mine.isAnswered = false;
        throw error;
      });
      toast(`${op === "deny" ? "Denied" : "Approved"} ${card.id}`);
    };
    const preview = async () => {
      await ask("preview", { id: card.id }, signal);
      if (mine === chosen) await load(mine);
    };
    const hadFocus = mine.wantsFocus || detail.contains(document.activeElement);
    Object.assign(mine, { card, wantsFocus: false });
    fill(detail, cardView(card, mine.reason, answer, preview));
    // Never a button: the next key must not answer a card that nobody has read.
    if (hadFocus) detail.querySelector("h2").focus();
  });

  function choose(queued, wantsFocus) {
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    const reason = h("input", {
      placeholder: "Reason (optional)",
      ariaLabel: "Reason for denying",
      maxLength: 2000,
    });
    chosen = queued && { ...queued, reason, wantsFocus };
    fill(detail, !queued && empty("No request is waiting", "A request that needs your answer appears here."));
    if (chosen) load(chosen);
    drawQueue();
  }

  function drawQueue() {
    redraw(queue, [waiting, chosen?.id], () =>
      waiting.map((queued) =>
        choice(
          queued.id,
          queued.id === chosen?.id,
          () => choose(queued, true),
          h("span", {}, h("b", {}, queued.id), badge(queued.class)),
          code(queued.command),
        ),
      ),
    );
  }

  /** No other card takes the place of one that the operator was still reading. */
  function showGone() {
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    chosen.isGone = true;
    const notice = empty(
      `Request ${chosen.id} is no longer waiting`,
      "It was answered elsewhere, was cancelled or has expired.",
    );
    notice.append(guard(button("Continue", () => choose(waiting[0], true))));
    fill(detail, notice);
  }

  const clock = setInterval(() => {
    const left = detail.querySelector(".left");
    if (left) fill(left, timeLeft(chosen.card.expires_ms));
  }, 1000);
  signal.addEventListener("abort", () => clearInterval(clock));

  return (board) => {
    // The queue's column comes and goes with its entries.
    if (!waiting.length !== !board.waiting.length) unsettle();
    waiting = board.waiting;
    const now = waiting.find(({ id }) => id === chosen?.id);
    if (!now && chosen && !chosen.isAnswered && waiting.length) chosen.isGone || showGone();
    else if (!now) choose(waiting[0], detail.contains(document.activeElement));
    else if (now.is_previewed !== chosen.is_previewed) load(Object.assign(chosen, now));
    drawQueue();
    redraw(
      recent,
      board.recent,
      () =>
        board.recent.length > 0 && [
          h("h2", {}, "Recent"),
          table(
            ["Time", "Status", "Command"],
            board.recent
              .slice(0, 10)
              .map((row) => [time(row.time_ms), status(row), h("code.clipped", {}, row.command)]),
          ),
        ],
    );
  };
}
