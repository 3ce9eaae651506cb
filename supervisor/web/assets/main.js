// Signs in, follows the board and shows the page that the address names.
//
// A page is a function of its root element and a signal that ends it. It may return a function that takes each board.

import { SignedOut, nextNews, signIn, signOut } from "./api.js";
import { cardsPage } from "./cards.js";
import { changesPage } from "./changes.js";
import { badge, button, code, complain, empty, fill, h, redraw } from "./dom.js";
import { jobsPage } from "./jobs.js";
import { ledgerPage } from "./ledger.js";
import { clientsPage, grantsPage, quarantinePage } from "./lists.js";
import { announce, notificationButton } from "./notifications.js";

const RETRY_MS = 1000;
const PAGES = [
  { name: "requests", title: "Requests", open: cardsPage, count: (board) => board.waiting.length },
  { name: "changes", title: "Changes", open: changesPage },
  { name: "jobs", title: "Jobs", open: jobsPage, count: (board) => board.jobs.length },
  { name: "grants", title: "Grants", open: grantsPage },
  { name: "clients", title: "Clients", open: clientsPage },
  { name: "quarantine", title: "Quarantine", open: quarantinePage },
  { name: "ledger", title: "Ledger", open: ledgerPage },
];

const [main, nav, tools] = ["main", "nav", "#tools"].map((selector) => document.querySelector(selector));
let news, current;

const wantedPage = () => PAGES.find(({ name }) => location.hash === `#${name}`) ?? PAGES[0];

function leave(...notice) {
  current?.life.abort();
  current = null;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  fill(main, notice);
}

function show() {
  const { board, lost } = news;
  const page = wantedPage();
  const counts = PAGES.map(({ count }) => count?.(board));
  const link = ({ name, title }, index) =>
    h(
      "a",
      { name, href: `#${name}`, ariaCurrent: name === page.name ? "page" : null },
      title,
      counts[index] > 0 && badge(String(counts[index]), name),
    );
  redraw(nav, [page.name, counts], () => PAGES.map(link));
  document.title = `${board.waiting.length ? `(${board.waiting.length}) ` : ""}${page.title} · execgate`;
  if (lost)
    return leave(empty("Disconnected", `${lost[0].toUpperCase()}${lost.slice(1)}. This page keeps trying.`));
  if (current?.page !== page) {
    const [root, life] = [h(`div.${page.name}`), new AbortController()];
    leave(root);
    current = { page, life, update: page.open(root, life.signal) };
  }
  current.update?.(board);
}

function showSignedOut(error) {
  news = null;
  document.title = "execgate";
  fill(nav);
  fill(tools);
  leave(
    empty(
      "Sign in with a link",
      `${error.message[0].toUpperCase()}${error.message.slice(1)}. `,
      "Press Enter where ",
      code("execgate web"),
      " runs, and open the link that it prints.",
    ),
  );
}

/** Returns why it is signed out. */
async function follow() {
  for (let seen = 0; ;) {
    const isFirst = !news;
    try {
      news = await nextNews(seen);
    } catch (error) {
      if (error instanceof SignedOut) return error;
      news = { version: 0, lost: error.message, board: { waiting: [], jobs: [] } };
    }
    if (isFirst) fill(tools, notificationButton(), button("Sign out", signOut, "quiet"));
    if (news.version !== seen || news.lost) show();
    announce(news.board.waiting);
    seen = news.version;
    if (!seen) await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

const offeredLink = () => location.hash.match(/^#link=(.*)/)?.[1];

addEventListener("hashchange", () => {
  if (offeredLink()) return location.reload();
  if (!news) return;
  show();
  main.focus({ preventScroll: true });
});

const link = offeredLink();
let refusal;
if (link) {
  history.replaceState(null, "", "/");
  await signIn(link).catch((error) => complain((refusal = error)));
}
const reason = await follow();
showSignedOut(refusal ?? reason);
