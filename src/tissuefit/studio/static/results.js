// The table of mapped slides, with a chosen ratio and links to download the tables.

import { address, ask, coalesced } from "./api.js";
import { $, area, element, hex, percent, remembered, say } from "./page.js";

/** Opens a slide's result in the viewer. `main.js` fills it in. */
export const actions = { open: null };

const cell = (...children) => element("td", {}, ...children);
const orNA = (value, format) => (value === null ? "NA" : format(value));

export const refreshResults = coalesced(
  async () => {
    const query = { ratio: remembered.ratio ?? "" };
    const results = await ask("results", null, query).catch(async (error) => {
      const plain = await ask("results", null, { ratio: (query.ratio = "") });
      return { ...plain, problem: error.message };
    });
    say("results-error", results.problem);
    show(results, query);
  },
  (error) => say("results-error", error.message),
);

export function openResults() {
  $("ratio").value = remembered.ratio ?? "";
  if (!$("results").open) $("results").show();
  refreshResults();
}

function show({ folder, outdated, classes, colours, scaled, ratios, tables, rows }, query) {
  const done = rows.filter((row) => row.status !== "unfinished").length;
  $("results-folder").textContent = `${done} of ${rows.length} slides are done, in ${folder}`;
  $("results-outdated").hidden = !outdated;
  const pairs = classes.flatMap((first) => classes.filter((other) => other !== first).map((other) => [first, other]));
  if (!$("ratio").matches(":focus")) {
    $("ratios").replaceChildren(...pairs.slice(0, 200).map(([a, b]) => new Option(`${a}/(${a}+${b})`)));
  }
  const link = (name) => ({ href: address(`results/${name}.csv`, query), download: `${name}.csv` });
  $("downloads").replaceChildren(...(done ? tables : []).map((name) => element("a", link(name), `${name}.csv`)));

  const hasPatients = rows.some((row) => row.patient);
  const key = (place) => element("i", { className: "key", style: `background: ${hex(colours[place])}` });
  const titles = [
    ["Slide"],
    ...(hasPatients ? [["Patient"]] : []),
    ["Status"],
    ...ratios.map((name) => [name]),
    ...classes.map((name, place) => [key(place), name]),
    ["Unfamiliar"],
  ];
  const figure = (amount, share) => orNA(amount, () => `${area(amount, scaled)} · ${orNA(share, percent)}`);
  const figures = (row) => [
    ...row.ratios.map((value) => cell(orNA(value, () => value.toFixed(3)))),
    ...row.areas.map((amount, place) => cell(figure(amount, row.shares[place]))),
    cell(orNA(row.unfamiliar, (amount) => area(amount, scaled))),
  ];
  const line = (row) => [
    cell(row.index === null ? row.name : element("button", { onclick: () => actions.open(row.index) }, row.name)),
    ...(hasPatients ? [cell(row.patient ?? "NA")] : []),
    cell(row.status),
    ...(row.error ? [element("td", { colSpan: ratios.length + classes.length + 1 }, row.error)] : figures(row)),
  ];
  $("results-table").replaceChildren(
    element("tr", {}, ...titles.map((parts) => element("th", {}, ...parts))),
    ...rows.map((row) => element("tr", {}, ...line(row))),
  );
}

$("ratio").onchange = () => {
  remembered.ratio = $("ratio").value;
  refreshResults();
};
$("close-results").onclick = () => $("results").close();
