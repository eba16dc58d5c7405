// Small helpers for the page. Names are only ever set as text.

export const $ = (id) => document.getElementById(id);

export const hex = (colour) => `#${colour.map((part) => part.toString(16).padStart(2, "0")).join("")}`;

export const fromTemplate = (id) => $(id).content.firstElementChild.cloneNode(true);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function say(id, text) {
  $(id).textContent = text ?? "";
  $(id).hidden = !text;
}

/** An error stays for at least this long, even if the next action succeeds. */
const ERROR_MS = 8000;
let failedAt = 0;

export function fail(error) {
  failedAt = Date.now();
  say("error", error.message);
}

export function succeed() {
  if (Date.now() - failedAt > ERROR_MS) say("error", null);
}

export function press(group, key, chosen) {
  for (const button of $(group).children) button.setAttribute("aria-pressed", button.dataset[key] === chosen);
}

/** An area with its unit. A small one keeps two significant digits. */
export function area(amount, scaled) {
  const digits = scaled && amount < 1 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: scaled ? 1 : 0 };
  return `${amount.toLocaleString("en", digits)} ${scaled ? "mm²" : "px"}`;
}

export const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);

/** The user's choices of tool, class and overlay, which outlast a reload. */
export const remembered = new Proxy(JSON.parse(sessionStorage.choices ?? "{}"), {
  set(choices, key, value) {
    choices[key] = value;
    sessionStorage.choices = JSON.stringify(choices);
    return true;
  },
});
