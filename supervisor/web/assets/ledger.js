// The ledger: whether its chain holds, a search, and all that is recorded of one row.

import { ask } from "./api.js";
import { badge, button, code, counted, empty, facts, field, fill, h, heading } from "./dom.js";
import { latest, output, select, status, table, time } from "./dom.js";

const FIRST_ROWS = 100;
const MOST_ROWS = 5000;
const STATUSES =
  "exited signaled timed_out limit cancelled blocked denied expired needs_approval running unknown failed";

function plain(value) {
  if (Array.isArray(value)) return value.map(plain).join(", ");
  if (!value || typeof value !== "object") return String(value ?? "");
  const pairs = Object.entries(value).map(([name, inner]) => [name, plain(inner)]);
  return pairs
    .filter(([, text]) => text)
    .map((pair) => pair.join(": "))
    .join("; ");
}

function what(row) {
  if (row.pruned) return `(${row.kind}, pruned)`;
  if (row.kind === "connection") return `connection ${row.host}:${row.port}`;
  const act = row[row.kind] ?? {};
  return (
    row.command ??
    `${row.kind} ${act.name ?? act.wording ?? act.path ?? act.sha256 ?? act.through ?? row.reason ?? ""}`
  );
}

async function showRow(id) {
  const row = await ask("ledger_row", { id });
  const text = (name) => row[name].length > 0 && [h("h3", {}, name), output(row[name], name)];
  const dialog = h(
    "dialog.wide",
    { ariaLabel: `Row ${id}`, closedBy: "any", onclose: () => dialog.remove() },
    h(
      "header",
      {},
      h("h2", {}, `Row ${id}`),
      button("Close", () => dialog.close()),
    ),
    ["command", "stdout", "stderr"].map(text),
    facts(Object.entries(row.fields).map(([name, value]) => [name.replaceAll("_", " "), plain(value)])),
    table(
      ["Entry", "Kind", "Hash"],
      row.entries.map(({ seq, kind, hash }) => [seq, kind, code(hash)]),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}

function verdict({ entries, head, pruned, fault }) {
  if (fault)
    return [badge("broken"), h("span", {}, h("b.alarm", {}, `Entry ${fault.seq} is bad: ${fault.what}`))];
  const summary = `${entries.toLocaleString()} entries, as of ${time(Date.now())}${pruned ? `; pruned up to entry ${pruned}` : ""}`;
  return [badge("verified", "ok"), h("span", {}, summary, h("code.clipped.faint", {}, `head ${head}`))];
}

export function ledgerPage(root, signal) {
  const [proof, body] = [h("div.proof.panel", { role: "status" }), h("div")];
  const inputs = {
    text: ["Text", h("input", { type: "search", placeholder: "git push" })],
    status: [
      "Status",
      select([["", "Any"], ...STATUSES.split(" ").map((name) => [name, name.replace("_", " ")])]),
    ],
    client: ["Client", h("input")],
    workspace: ["Workspace", h("input", { pattern: "/.*", placeholder: "/path" })],
    since_ms: ["From", h("input", { type: "date" })],
    until_ms: ["To", h("input", { type: "date" })],
  };
  const form = h(
    "form.filters",
    { role: "search" },
    Object.values(inputs).map((pair) => field(...pair)),
    h("button", {}, "Search"),
  );
  fill(
    root,
    heading("Ledger", "What was asked, who decided, and how it ended. Newest first."),
    proof,
    form,
    body,
  );

  const search = latest(signal, async (signal, filter, limit) => {
    const rows = await ask("ledger", { filter, limit }, signal);
    const cells = (row) => [
      button(row.id, () => showRow(row.id), "quiet"),
      time(row.time),
      row.client,
      row.status ? status(row) : row.act && badge(row.act, "act-done"),
      row.decided_by,
      h("code.clipped", {}, what(row)),
    ];
    if (!rows.length) return fill(body, empty("No rows", "The search is for the exact text, in its case."));
    const hasMore = rows.length === limit && limit < MOST_ROWS;
    fill(
      body,
      table(["ID", "Time", "Client", "Status", "Decided by", "What"], rows.map(cells)),
      h(
        "p.actions.faint",
        {},
        counted(rows.length, "row"),
        hasMore && button("Show more", () => search(filter, Math.min(limit * 3, MOST_ROWS))),
      ),
    );
  });
  form.onsubmit = (event) => {
    event.preventDefault();
    const filter = Object.fromEntries(
      Object.entries(inputs).map(([name, [, input]]) => [name, input.value || null]),
    );
    filter.since_ms &&= Math.max(0, Date.parse(`${filter.since_ms}T00:00`));
    filter.until_ms &&= Math.max(0, Date.parse(`${filter.until_ms}T23:59:59.999`));
    search(filter, FIRST_ROWS);
  };
  form.requestSubmit();

  async function verify() {
    fill(proof, badge("checking"), h("span", {}, "Checking the chain and its signatures…"));
    const failure = (error) => [badge("not verified", "broken"), h("span", {}, error.message)];
    fill(proof, await ask("verify", {}, signal).then(verdict, failure), button("Verify again", verify));
  }
  verify();
}
