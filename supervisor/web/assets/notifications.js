// Tells the operator of a waiting request while they look elsewhere.

import { button, toast } from "./dom.js";

const known = new Set();
let shown;

export function notificationButton() {
  if (globalThis.Notification?.permission !== "default") return null;
  const element = button(
    "Notify me",
    async () => {
      const permission = await Notification.requestPermission();
      if (permission === "denied") toast("The browser blocks notifications from this page", "failed");
      if (permission !== "default") element.remove();
    },
    "quiet",
  );
  return element;
}

/** The command stays out of it: a desktop may read markup in a notification, and shows it on a locked screen. */
export function announce(waiting) {
  const fresh = waiting.find(({ id }) => !known.has(id));
  known.clear();
  for (const { id } of waiting) known.add(id);
  if (!waiting.length) shown?.close();
  if (!fresh || document.hasFocus() || globalThis.Notification?.permission !== "granted") return;
  const body = `Request ${fresh.id} (${fresh.class}) needs an answer. ${waiting.length} waiting.`;
  try {
    shown = new Notification("execgate", { body, tag: "waiting", renotify: true });
  } catch {
    // Phones let only a service worker notify. The tab's title still has the count.
    return;
  }
  shown.onclick = () => {
    focus();
    location.hash = "requests";
  };
}
