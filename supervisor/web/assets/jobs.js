// Background jobs, with their output.

import { ask } from "./api.js";
import { button, choice, code, confirm, empty, facts, fill, h, heading } from "./dom.js";
import { latest, output, redraw, status, time, toast } from "./dom.js";

const OUTPUT_MS = 1000;

async function kill({ id, command }) {
  if (!(await confirm(`Kill job ${id}?`, "Kill", "danger", h("p", {}, code(command))))) return;
  await ask("kill", { id });
  toast(`Killed ${id}`);
}

function jobView(job) {
  return [
    h(
      "header",
      {},
      h("h2", {}, `Job ${job.id}`),
      status(job),
      job.status === "running" && button("Kill…", () => kill(job), "danger"),
    ),
    facts([
      ["command", code(job.command)],
      ["workspace", job.workspace],
      ["client", `${job.client}, session ${job.session}`],
      ["started", time(job.started_ms)],
      ["published", job.published.map((port) => `127.0.0.1:${port}`).join(", ")],
    ]),
  ];
}

export function jobsPage(root, signal) {
  const [list, detail] = [h("div.choices", { role: "group", ariaLabel: "Jobs" }), h("div.detail")];
  const [about, log] = [h("div"), output([], "Output")];
  const panel = h("article.panel", {}, about, log);
  fill(
    root,
    heading("Jobs", "What runs in the background, and what has ended lately."),
    h("div.split", {}, list, detail),
  );
  let [jobs, chosenId, timer] = [[], null, null];

  const follow = latest(signal, async (signal, job) => {
    clearTimeout(timer);
    const text = (await ask("job_output", { id: job.id }, signal)).join("\n");
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 4;
    redraw(log, text, () => text || h("span.faint", {}, "No output"));
    if (isAtEnd) log.scrollTop = log.scrollHeight;
    if (job.status === "running") timer = setTimeout(follow, OUTPUT_MS, job);
  });

  function choose(id) {
    const job = jobs.find((job) => job.id === id) ?? jobs[0];
    if (job?.id !== chosenId) redraw(log, null, () => "");
    chosenId = job?.id;
    redraw(list, [jobs, chosenId], () =>
      jobs.map((job) =>
        choice(
          job.id,
          job.id === chosenId,
          () => choose(job.id),
          h("span", {}, h("b", {}, job.id), status(job)),
          code(job.command),
        ),
      ),
    );
    redraw(detail, Boolean(job), () =>
      job ? panel : empty("No jobs", "Start one with ", code("execgate run --background"), "."),
    );
    if (!job) return;
    redraw(about, job, () => jobView(job));
    follow(job);
  }

  const load = latest(signal, async (signal) => {
    const isRunning = (job) => job.status === "running";
    jobs = (await ask("jobs", {}, signal)).sort(
      (a, b) => isRunning(b) - isRunning(a) || b.started_ms - a.started_ms,
    );
    choose(chosenId);
  });
  return () => load();
}
