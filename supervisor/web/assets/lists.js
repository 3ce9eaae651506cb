// Grants, paired clients and quarantine: lists in which each row has one action.

import { ask } from "./api.js";
import { badge, button, code, complain, confirm, empty, field, fill, h, heading } from "./dom.js";
import { latest, redraw, select, table, time, toast } from "./dom.js";

/** Pairing, revoking and quarantine make no new board. */
const REFRESH_MS = 3000;

/** The question names its row, so a row that moved under the pointer costs nothing. */
function action(verb, question, about, perform) {
  return button(
    `${verb}…`,
    async () => (await confirm(question, verb, "danger", about)) && perform(),
    "danger",
  );
}

function listPage(root, signal, op, title, draw) {
  const body = h("div");
  fill(root, title, body);
  const load = latest(signal, async (signal) => {
    const items = await ask(op, {}, signal);
    redraw(body, items, () => draw(items, load));
  });
  const clock = setInterval(() => document.hidden || load(), REFRESH_MS);
  signal.addEventListener("abort", () => clearInterval(clock));
  return () => load();
}

export function grantsPage(root, signal) {
  const title = heading("Grants", "Your standing answers. A request that one covers runs without asking.");
  return listPage(root, signal, "grants", title, (grants, reload) => {
    const row = ({ id, kind, wording, expires_ms, session }) => [
      badge(kind),
      wording,
      expires_ms ? time(expires_ms) : `session ${session} ends`,
      action("Revoke", `Revoke grant ${id}?`, h("p", {}, wording), async () => {
        await ask("revoke", { id });
        toast(`Revoked ${id}`);
        await reload();
      }),
    ];
    return grants.length
      ? table(["Kind", "Allows", "Until", ""], grants.map(row))
      : empty("No grants", "A card offers to save one when you approve it.");
  });
}

export function clientsPage(root, signal) {
  const title = heading(
    "Clients",
    "The assistants and programs that hold a token, and the most that each may ask for.",
  );
  return listPage(root, signal, "clients", title, (clients, reload) => {
    const row = ({ name, wording, paired_ms }) => [
      h("b", {}, name),
      wording,
      time(paired_ms),
      action(
        "Revoke",
        `Revoke ${name}?`,
        h("p", {}, "This ends its token, its waiting requests and its jobs."),
        async () => {
          await ask("unpair", { name });
          toast(`Revoked ${name}`);
          await reload();
        },
      ),
    ];
    return clients.length
      ? table(["Name", "Ceiling", "Paired", ""], clients.map(row))
      : empty(
          "No client is paired",
          "Pair one with ",
          code("execgate setup"),
          " or ",
          code("execgate pair"),
          ".",
        );
  });
}

const keyOf = (path) =>
  Array.from(new TextEncoder().encode(path), (byte) => byte.toString(16).padStart(2, "0")).join("");

export function quarantinePage(root, signal) {
  const [form, body] = [h("form.filters"), h("div")];
  fill(
    root,
    heading("Quarantine", "Protected files that a command made. Your machine would have run them later."),
    form,
    body,
  );

  const load = latest(signal, async (signal, workspace) => {
    fill(body);
    const items = await ask("quarantine", { workspace }, signal);
    const row = ({ id, path, reason, time_ms, stored_at }) => {
      const warning = [
        h("p", {}, "This puts back ", code(path), ", which your machine may run outside the jail."),
        h("p", {}, "Read it first, at ", code(stored_at)),
      ];
      return [
        code(path),
        reason,
        time(time_ms),
        action("Release", "Release this file?", warning, async () => {
          await ask("release", { workspace, id });
          toast(`Released ${path}`);
          await load(workspace);
        }),
      ];
    };
    fill(
      body,
      items.length
        ? table(["Path", "Reason", "Time", ""], items.map(row))
        : empty("Nothing is in quarantine", "Each workspace has its own."),
    );
  });

  ask("workspaces", {}, signal).then((workspaces) => {
    const other = h("input", { placeholder: "/path/to/project", pattern: "/.*" });
    const known = select(workspaces.map(({ key, path }) => [key, path]));
    known.onchange = () => {
      other.value = "";
      form.requestSubmit();
    };
    form.onsubmit = (event) => {
      event.preventDefault();
      const workspace = other.value ? keyOf(other.value) : known.value;
      if (workspace) load(workspace);
    };
    fill(
      form,
      workspaces.length > 0 && field("Recent workspace", known),
      field("Another workspace", other),
      h("button", {}, "Show"),
    );
    form.requestSubmit();
  }, complain);
}
