// Talking to the server.

const token = new URLSearchParams(location.search).get("token");
/** Names this tab, so that it undoes only its own steps. It outlasts a reload. */
const tab = (sessionStorage.tab ??= crypto.randomUUID());

export const address = (path, query = {}) => `/api/${path}?${new URLSearchParams({ token, tab, ...query })}`;

export class StoppedError extends Error {
  message = "The studio has stopped, so nothing more can be saved. Start it again, and open its new address.";
}

/** GET, or with a body POST. A refusal is thrown with the server's own words. */
export async function request(path, body, query) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address(path, query), body ? post : {}).catch(() => null);
  // A studio that was started again on the same port refuses this page's token.
  if (!response || (response.status === 403 && path.endsWith("/view"))) throw new StoppedError();
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const ask = async (path, body, query) => (await request(path, body, query)).json();

/** A function that runs `job`, and if it is called meanwhile, runs it once more afterwards. */
export function coalesced(job, onError) {
  let running = false;
  let again = false;
  return async () => {
    again = true;
    if (running) return;
    running = true;
    while (again) {
      again = false;
      await job().catch(onError);
    }
    running = false;
  };
}
