// Talks to the server. The token is in this origin's storage, which a page on another port cannot read.

const TOKEN = "execgate-token";

export class SignedOut extends Error {}

async function send(method, path, body, signal) {
  const headers = {
    "Content-Type": "application/json",
    Authorization: `Bearer ${localStorage.getItem(TOKEN)}`,
  };
  const response = await fetch(path, {
    method,
    headers,
    signal,
    credentials: "omit",
    body: JSON.stringify(body),
  }).catch(() => {
    signal?.throwIfAborted();
    throw new Error("execgate web is not running");
  });
  const answer = await response.json();
  if (response.ok) return answer;
  throw new (response.status === 401 ? SignedOut : Error)(answer.error.join("\n"));
}

export const ask = (op, fields, signal) => send("POST", "/api", { op, ...fields }, signal);

export async function signIn(link) {
  localStorage.setItem(TOKEN, (await send("POST", "/session", { link })).token);
}

export async function signOut() {
  await send("DELETE", "/session");
  localStorage.removeItem(TOKEN);
}

/** The news after version `seen`. Tabs take turns to wait, as a browser gives a server only six connections. */
export function nextNews(seen) {
  const wait = () => ask("board", { seen });
  return seen ? navigator.locks.request("board", wait) : wait();
}
