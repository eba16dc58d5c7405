// Talking to the server.

const token = new URLSearchParams(location.search).get("token");

export const address = (path) => `/api/${path}?token=${encodeURIComponent(token)}`;

/** GET, or with a body POST. A refusal is thrown with the server's own words. */
export async function request(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address(path), body && post).catch(() => {
    throw new Error("The studio has stopped, so nothing more can be saved. Start it again, and open its new address.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const ask = async (path, body) => (await request(path, body)).json();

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
