// The report's data, and the small pieces that the page is drawn from.
"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const OUTCOMES = {
  passed: ["✓", "passed"],
  failed: ["✗", "failed"],
  error: ["!", "error"],
  skipped: ["–", "skipped"],
  expected_failure: ["~", "expected failure"],
  unexpected_success: ["?", "unexpected success"],
  partial: ["…", "lacks cases, and the rest passed"],
};
// The label of a key that a case does not have.
const ABSENT = "(absent)";

const byId = (id) => document.getElementById(id);
const isBad = ({ outcome }) => ["failed", "error", "unexpected_success"].includes(outcome);
const hasFailed = (test) => test.cases.some(isBad) || test.events.some(isBad);
const labelOf = (test, item, axis) => test.axes[axis].labels[item.values[axis]] ?? ABSENT;
const pairsOf = (test, item) => test.axes.map(({ key }, axis) => [key, labelOf(test, item, axis)]);
const describe = (pairs) => pairs.map(([key, label]) => `${key}=${label ?? ABSENT}`).join(", ");
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Makes an element. A string child becomes a text node, never markup. */
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat(2)) if (child) element.append(child);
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

/** Draws the first `count` items into `parent`. Returns a button that draws the next ones. */
function inParts(parent, items, count, draw) {
  const button = make("button", { className: "action more" });
  let drawn = 0;
  button.onclick = () => {
    parent.append(...items.slice(drawn, drawn + count).map(draw));
    drawn += count;
    button.textContent = `Show more (${(items.length - drawn).toLocaleString("en")} left)`;
    button.hidden = drawn >= items.length;
  };
  button.onclick();
  return button;
}

/** Makes a `details` element whose content is drawn when it is first opened. */
function folded(properties, summary, draw) {
  const details = make("details", properties, make("summary", {}, summary));
  details.ontoggle = () => {
    if (details.open && details.children.length === 1) details.append(make("div", {}, draw()));
  };
  details.ontoggle();
  return details;
}

function commandBlock(command) {
  const text = make("pre", {}, command);
  const copy = make("button", { className: "action copy", ariaLive: "polite" }, "Copy");
  copy.onclick = () => {
    getSelection().selectAllChildren(text);
    // `navigator.clipboard` is absent from a page that a build server sends over plain HTTP.
    copy.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  };
  return make("div", { className: "command" }, text, copy);
}

function eventBlock({ outcome, where, text }) {
  const title = make("h3", {}, sign(outcome), ` ${OUTCOMES[outcome][1]}`, where && `: ${where}`);
  return make("div", { className: "event" }, title, text && make("pre", {}, text));
}
