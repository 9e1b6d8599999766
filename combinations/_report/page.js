"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const OUTCOMES = {
  passed: ["✓", "passed"],
  failed: ["✗", "failed"],
  error: ["!", "error"],
  skipped: ["–", "skipped"],
  expected_failure: ["~", "expected failure"],
  unexpected_success: ["?", "unexpected success"],
};
const MAX_COLUMNS = 12;
const MAX_HEADER_LETTERS = 100;
const MIN_FILL = 0.5;
// What is drawn at once. The rest waits behind a button, or inside a closed test.
const ROWS_AT_ONCE = 100;
const CASES_OPEN_AT_FIRST = 1500;

const byId = (id) => document.getElementById(id);
const isBad = ({ outcome }) => ["failed", "error", "unexpected_success"].includes(outcome);
const labelOf = (test, axis, index) => test.axes[axis].labels[index] ?? "(absent)";
const valueOf = (test, item, axis) => labelOf(test, axis, item.values[axis]);
const placeOf = (item, axes) => axes.map((axis) => item.values[axis]).join();
const totalSeconds = (cases) => cases.reduce((sum, item) => sum + item.seconds, 0);

/** Makes an element. A string child becomes a text node, never markup. */
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

function duration(seconds) {
  if (seconds < 0.001) return "<1ms";
  return seconds < 0.9995 ? `${Math.round(seconds * 1000)}ms` : `${seconds.toFixed(1)}s`;
}

function sign(outcome) {
  const [mark, title] = OUTCOMES[outcome];
  return make("span", { className: `sign ${outcome}`, title }, mark);
}

/** Groups cases by their values on some axes, in the order of those values. */
function groupBy(cases, axes) {
  const groups = new Map();
  for (const item of cases) {
    const place = placeOf(item, axes);
    if (!groups.has(place)) groups.set(place, []);
    groups.get(place).push(item);
  }
  const compare = ([a], [b]) => axes.map((x) => a.values[x] - b.values[x]).find(Boolean) ?? 0;
  return [...groups.values()].sort(compare);
}

/** Splits the axes between rows and columns. A sparse matrix gets few columns, or none. */
function layout(test, cases) {
  const count = (axes) => new Set(cases.map((item) => placeOf(item, axes))).size;
  let down = test.axes.map((_, axis) => axis);
  let across = [];
  const longest = (axis) => test.axes[axis].labels.reduce((n, x) => Math.max(n, x?.length ?? 0), 0);
  for (const axis of [...down].reverse()) {
    const [fewer, more] = [down.filter((each) => each !== axis), [axis, ...across]];
    const columns = count(more);
    if (columns > MAX_COLUMNS || columns === count(across)) continue;
    if (across.length && columns > 2 * count(fewer)) continue;
    if (columns * longest(more.at(-1)) > MAX_HEADER_LETTERS) continue;
    if (cases.length >= MIN_FILL * columns * count(fewer)) [down, across] = [fewer, more];
  }
  return { down, across };
}

function describe(test, item) {
  return test.axes.map(({ key }, axis) => `${key}=${valueOf(test, item, axis)}`).join(", ");
}

function cell(test, item) {
  const [mark, word] = OUTCOMES[item.outcome];
  const simulated = item.simulated ? " simulated" : "";
  const title = `${word}${simulated}: ${describe(test, item)}`;
  const text = item.outcome === "skipped" ? "skip" : duration(item.seconds) + (simulated && " sim");
  const className = `cell ${item.outcome}${simulated}`;
  const button = make("button", { className, title }, `${mark} ${text}`);
  button.onclick = () => showCase(test, item, button);
  return button;
}

function gridHead(test, { down, across }, columns) {
  const rows = across.map((axis, depth) => {
    const properties = { className: "key across", colSpan: Math.max(down.length, 1) };
    const row = make("tr", {}, make("th", properties, test.axes[axis].key));
    let last;
    for (const [item] of columns) {
      const place = placeOf(item, across.slice(0, depth + 1));
      if (place === last) row.lastChild.colSpan += 1;
      else row.append(make("th", { scope: "col" }, valueOf(test, item, axis)));
      last = place;
    }
    return row;
  });
  const keys = down.map((x) => make("th", { className: "key", scope: "col" }, test.axes[x].key));
  const keysRow = make("tr", {}, !across.length && make("th", {}), keys);
  return make("thead", {}, rows, keys.length && keysRow);
}

function gridRow(test, { down, across }, columns, cases) {
  const cells = new Map(columns.map(([item]) => [placeOf(item, across), make("td", {})]));
  for (const item of cases) cells.get(placeOf(item, across)).append(cell(test, item));
  const heads = down.map((axis) => make("th", { scope: "row" }, valueOf(test, cases[0], axis)));
  // A lone outcome goes first, where many keys cannot push it out of sight.
  if (!across.length) return make("tr", {}, [...cells.values()], heads);
  return make("tr", {}, heads, !down.length && make("th", {}), [...cells.values()]);
}

function grid(test, cases) {
  const axes = layout(test, cases);
  const columns = groupBy(cases, axes.across);
  const rows = groupBy(cases, axes.down);
  const sorted = rows.length > ROWS_AT_ONCE && cases.some(isBad);
  if (sorted) rows.sort((a, b) => b.some(isBad) - a.some(isBad));
  const body = make("tbody", {});
  const more = make("button", { className: "action more" });
  more.onclick = () => {
    const next = rows.splice(0, ROWS_AT_ONCE);
    body.append(...next.map((row) => gridRow(test, axes, columns, row)));
    more.textContent = `Show more (${rows.length.toLocaleString("en")} rows left)`;
    more.hidden = !rows.length;
  };
  more.onclick();
  const table = make("table", {}, gridHead(test, axes, columns), body);
  const note = sorted && make("p", { className: "quiet" }, "Rows with failures come first.");
  return make("div", {}, note, make("div", { className: "scroll" }, table), more);
}

function eventBlock({ outcome, where, text }) {
  const title = make("h3", {}, sign(outcome), ` ${OUTCOMES[outcome][1]}`, where && `: ${where}`);
  return make("div", {}, title, text && make("pre", {}, text));
}

function hideCase() {
  byId("detail").hidden = true;
  const chosen = document.querySelector(".chosen");
  chosen?.classList.remove("chosen");
  return chosen;
}

function showCase(test, item, button) {
  hideCase();
  button.classList.add("chosen");
  const facts = [
    ...test.axes.map(({ key }, axis) => [key, valueOf(test, item, axis)]),
    ["took", `${item.seconds.toFixed(4)} s`],
    ...(item.backend ? [["ran on", item.backend + (item.simulated ? ", simulated" : "")]] : []),
  ];
  const terms = facts.flatMap(([key, value]) => [make("dt", {}, key), make("dd", {}, value)]);
  const events = item.events.filter(({ outcome }) => outcome !== "passed");
  const command = [make("h3", {}, "Rerun"), make("pre", { className: "command" }, item.rerun)];
  const content = make(
    "div",
    {},
    make("button", { className: "action", onclick: () => hideCase()?.focus() }, "Close"),
    make("h2", {}, sign(item.outcome), ` ${test.name}`),
    make("p", { className: "quiet" }, item.name),
    make("dl", {}, terms),
    events.map(eventBlock),
    item.rerun && command,
  );
  byId("detail").replaceChildren(content);
  byId("detail").hidden = false;
}

function worstOutcome(test) {
  const order = ["error", "failed", "unexpected_success", "passed", "expected_failure"];
  return order.find((each) => test.cases.some(({ outcome }) => outcome === each)) ?? "skipped";
}

function testCard(test, cases, open) {
  const facts = [test.counts, test.ran ? duration(totalSeconds(test.cases)) : "no case ran", test.file];
  const title = make(
    "summary",
    {},
    sign(worstOutcome(test)),
    make("h2", {}, test.name),
    make("span", { className: "quiet" }, facts.filter(Boolean).join(" · ")),
    test.finding && make("p", { className: "finding" }, test.finding),
  );
  const card = make("details", { className: "card test", open }, title);
  card.ontoggle = () => {
    if (card.open && cases.length && card.children.length === 1) card.append(grid(test, cases));
  };
  card.ontoggle();
  return card;
}

/** Returns the cases that have every word of the filter. `key=value` must match whole. */
function matching(test, words) {
  const name = `${test.file} ${test.name}`.toLowerCase();
  const squeeze = (text) => text.toLowerCase().replace(/[\s'"]/g, "");
  let cases = byId("only-failures").checked ? test.cases.filter(isBad) : test.cases;
  for (const word of words.filter((each) => !name.includes(each))) {
    const hits = test.axes.map(({ key, labels }, axis) =>
      labels.map((_, index) => {
        const pair = squeeze(`${key}=${labelOf(test, axis, index)}`);
        return /=./.test(word) ? pair === squeeze(word) : pair.includes(squeeze(word));
      }),
    );
    cases = cases.filter((item) => item.values.some((index, axis) => hits[axis][index]));
  }
  return cases;
}

function showTests() {
  hideCase();
  const typed = byId("filter").value.toLowerCase().replace(/\s*=\s*/g, "=");
  const words = typed.match(/(?:\([^)]*\)|\[[^\]]*\]|'[^']*'|[^\s,])+/g) ?? [];
  const filtered = words.length || byId("only-failures").checked;
  const cards = make("div", {});
  let drawn = 0;
  for (const test of report.tests) {
    const cases = matching(test, words);
    if (filtered && !cases.length) continue;
    cards.append(testCard(test, cases, drawn < CASES_OPEN_AT_FIRST && cases.length > 0));
    drawn += Math.max(cases.length, 30);
  }
  const nothing = make("p", { className: "quiet" }, filtered ? "No case matches." : "No case ran.");
  byId("tests").replaceChildren(cards.children.length ? cards : nothing);
}

function verdict() {
  const bad = [...report.events, ...report.tests.flatMap((test) => test.cases)].filter(isBad);
  if (bad.some(({ outcome }) => outcome !== "unexpected_success")) return ["failed", "✗ Failed"];
  if (bad.length) return ["unexpected_success", "? Unexpected success"];
  if (report.warnings.length) return ["partial", "Incomplete"];
  return report.tests.some((test) => test.ran) ? ["passed", "✓ Passed"] : ["partial", "Nothing ran"];
}

function section(id, title, blocks) {
  if (!blocks.length) return;
  const card = make("section", { className: "card" }, make("h2", {}, title));
  for (const block of blocks) card.append(block);
  byId(id).append(card);
}

function start() {
  [byId("verdict").className, byId("verdict").textContent] = verdict();
  const selected = report.select ? ` Only the cases with ${report.select}.` : "";
  byId("about").textContent = `Started ${report.started.replace("T", " ")}.${selected}`;
  byId("warnings").append(...report.warnings.map((text) => make("p", { className: "warning" }, text)));
  for (const [outcome, [, word]] of Object.entries(OUTCOMES)) {
    byId("legend").append(make("span", {}, sign(outcome), ` ${word}`));
  }
  const folded = ({ outcome, where, text }) =>
    make("details", {}, make("summary", {}, sign(outcome), ` ${where}`), make("pre", {}, text));
  section("outside", "Outside the cases", report.events.map(folded));
  const skip = ([reason, count]) => make("p", {}, make("b", {}, `${count} × `), reason);
  section("skips", "Skips", report.skips.map(skip));
  const rank = (test) => (test.cases.some(isBad) ? 0 : test.ran ? 2 : 1);
  report.tests.sort((a, b) => rank(a) - rank(b));
  byId("filter").oninput = byId("only-failures").onchange = showTests;
  document.onkeydown = ({ key }) => key === "Escape" && hideCase()?.focus();
  showTests();
}

start();
