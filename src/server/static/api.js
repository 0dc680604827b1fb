// Requests to the server's JSON routes.

const SESSION = "/v1/session";

/** A query string with its "?". A list repeats its name, and null and undefined are left out. */
export function queryString(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value ?? []].flat().map((one) => [name, one]));
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

/** Gives the reply's JSON, or throws an error whose message is fit to show. */
export async function request(method, path, values = {}) {
  const response = await send(method, path, values).catch(() => {
    throw new Error("The server cannot be reached. Check that it is running, and try again.");
  });
  if (response.status === 401 && path !== SESSION) {
    // The sign-in has expired, so this address now gives the sign-in page.
    location.reload();
    return new Promise(() => {});
  }
  const body = await response.json().catch(() => null);
  if (response.ok) return body;
  const message = body?.error?.message ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { code: body?.error?.code });
}

function send(method, path, values) {
  if (method !== "POST") return fetch(path + queryString(values), { method });
  return fetch(path, { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(values) });
}

/** The routes of one agent and one tenant. */
export function apiFor(agent, scope) {
  const call = (method) => (path, values) => request(method, `/v1/${path}`, { agent, scope, ...values });
  const get = call("GET");
  async function all(path) {
    const rows = [];
    let cursor;
    do {
      const list = await get(path, { cursor });
      rows.push(...list.data);
      cursor = list.next;
    } while (cursor);
    return rows;
  }
  return { get, all, post: call("POST"), delete: call("DELETE") };
}
