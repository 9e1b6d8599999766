// The page as a whole. Its address holds the filter and the open case, and it draws what that says.

// What is drawn at once. The rest waits behind a button, or inside a closed test.
const LINES_AT_ONCE = 50;
const CASES_OPEN_AT_FIRST = 1500;
// As in page.css: the share of the width that the panel takes, on a screen wider than this.
const PANEL_SHARE = 0.38;
const NARROW_SCREEN = 900;

const casesById = new Map();
// What is on the screen now.
const shown = { view: null, width: null, item: null };

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(
    ["filter", "only", "case"].map((name) => [name, given.get(name) ?? ""]),
  );
}

function addressOf(state) {
  return `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;
}

/** Changes a part of the address. A run of keystrokes makes one entry in the history. */
function navigate(change, isTyping = false) {
  const address = addressOf({ ...readAddress(), ...change });
  const isSameEntry = (isTyping && history.state?.isTyping) || address === (location.hash || "#");
  history[isSameEntry ? "replaceState" : "pushState"]({ isTyping }, "", address);
  draw();
  if (change.case) byId("detail").focus({ preventScroll: true });
}

function closeCase() {
  navigate({ case: "" });
}

/** Returns a link to a test's cases, or to those of them that have some values. */
function linkTo(test, pairs, text) {
  const name = test.hasTwin && !/[\s,=]/.test(test.file) ? `${test.file}::${test.name}` : test.name;
  const state = { filter: [name, describe(pairs)].filter(Boolean).join(", "), only: "", case: "" };
  const link = make("a", { href: addressOf(state) }, text);
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    navigate(state);
    byId("controls").scrollIntoView();
    document.querySelector("#tests summary")?.focus({ preventScroll: true });
  };
  return link;
}

const testLink = (test) =>
  linkTo(test, [], test.hasTwin ? `${test.file}::${test.name}` : test.name);

/** Returns the sign of a test's worst outcome. It has no tick unless all its cases are here. */
function testSign(test) {
  const order = ["error", "failed", "unexpected_success", "passed", "expected_failure"];
  const all = [...test.cases, ...test.events];
  const worst = order.find((each) => all.some(({ outcome }) => outcome === each)) ?? "skipped";
  return sign(worst === "passed" && test.lack ? "partial" : worst);
}

function candidateList(test) {
  const count = test.candidates.length;
  const title = `${counted(count, "candidate cause")}${test.hasMoreCandidates ? ", and more" : ""}`;
  return folded({ className: "candidates" }, title, () => {
    const list = make("ul", {});
    const line = ([pairs, failures]) =>
      make("li", {}, linkTo(test, pairs, describe(pairs)), ` in ${counted(failures, "failure")}`);
    const about = "Failures have these values, and no passing case does.";
    const more = inParts(list, test.candidates, 4 * LINES_AT_ONCE, line);
    return [make("p", { className: "quiet" }, about), list, more];
  });
}

/** Returns a few lines on why a test failed. */
function reasons(test, explanation) {
  const line = (...content) => make("p", { className: "reason" }, content);
  const has = (item, [key, label]) => new Map(pairsOf(test, item)).get(key) === label;
  const cause = (pairs) => {
    // Only an extra run may have had these values. Then the link leads to the whole test.
    const isListed = test.cases.some((item) => pairs.every((pair) => has(item, pair)));
    return line(linkTo(test, isListed ? pairs : [], describe(pairs) || "any values"));
  };
  const { candidates, diagnosis } = test;
  const failure = test.cases.find(isBad);
  const module = failure?.modules.find(({ is_first }) => is_first);
  const messages = [failure?.message, module && firstDifference(module)].filter(Boolean);
  const [pairs] = candidates[0] ?? [];
  const isClear = candidates.length === 1 && explanation.endsWith(describe(pairs));
  return [
    test.events.filter(isBad).map((event) => line(event.where, event.message && `: ${event.message}`)),
    diagnosis.length && line(diagnosis[0]),
    test.causes.map(cause),
    explanation && line(isClear ? linkTo(test, pairs, explanation) : explanation),
    messages.map((text) => make("p", { className: "message quiet" }, text)),
    candidates.length && !isClear && candidateList(test),
  ];
}

/** Returns an entry of the list at the top: one failing test, or several that failed alike. */
function failureEntry({ tests, explanation }) {
  const [test] = tests;
  const entry = (title, ...content) =>
    make("div", { className: "failure" }, make("p", {}, testSign(test), " ", title), content);
  if (tests.length === 1) {
    const about = make("span", { className: "quiet" }, test.counts);
    return entry([testLink(test), " ", about], ...reasons(test, explanation));
  }
  return entry(
    make("b", {}, counted(tests.length, "test")),
    make("p", { className: "reason" }, explanation),
    ...nameList(tests, testLink),
  );
}

/** Returns the entries of the list at the top. A test may have failed in its class's set-up alone. */
function failureEntries() {
  const groups = report.failures.map((each) => ({
    ...each,
    tests: each.tests.map((index) => report.tests[index]),
  }));
  const alone = new Set(groups.flatMap(({ tests }) => (tests.length === 1 ? tests : [])));
  const others = report.tests.filter((test) => test.events.some(isBad) && !alone.has(test));
  const stopped = others.map((test) => ({ tests: [test], explanation: "" }));
  return [...stopped, ...groups, ...report.events.filter(isBad)];
}

/** Returns what diagnosis found, or the command that turns it on. An indented line is a command. */
function diagnosisBlock({ diagnosis, diagnose }) {
  const [title, ...lines] = diagnose ? ["To find the exact cause", `  ${diagnose}`] : diagnosis;
  const draw = (line) => (line.startsWith("  ") ? commandBlock(line.trim()) : make("p", {}, line));
  return lines.length && folded({ className: "diagnosis" }, title, () => lines.map(draw));
}

/** Returns the entry of a failure that belongs to no generated test. */
function outsideEntry(event) {
  const title = [sign(event.outcome), ` ${event.where}${event.message && ":"} `, make("code", {}, event.message)];
  return folded({ className: "failure" }, title, () => make("pre", {}, event.text));
}

/** Returns each reason for a skip, most common first, with how often each test gave it. */
function skipReasons() {
  const reasons = new Map();
  const add = (text, source) => {
    const sources = reasons.get(text) ?? reasons.set(text, new Map()).get(text);
    sources.set(source, (sources.get(source) ?? 0) + 1);
  };
  const skips = ({ events }) => events.filter(({ outcome }) => outcome === "skipped");
  for (const test of report.tests) {
    for (const each of [test, ...test.cases]) {
      for (const text of new Set(skips(each).map(({ text }) => text))) add(text, test);
    }
  }
  for (const { text, where } of skips(report)) add(text, where);
  const total = (sources) => [...sources.values()].reduce((a, b) => a + b);
  const entries = [...reasons].map(([text, sources]) => ({ text, sources, count: total(sources) }));
  return entries.sort((a, b) => b.count - a.count);
}

function nameList(items, draw) {
  const names = make("ul", { className: "names" });
  return [names, inParts(names, items, LINES_AT_ONCE, (each) => make("li", {}, draw(each)))];
}

function skipEntry({ text, sources, count }) {
  const name = ([source, times]) => [
    typeof source === "string" ? source : testLink(source),
    sources.size > 1 && ` (${times})`,
  ];
  const title = make("p", {}, make("b", {}, `${count} × `), text || "(no reason given)");
  return make("div", { className: "skip" }, title, nameList([...sources], name));
}

function fillSection(id, items, draw) {
  const list = make("div", {});
  byId(id).append(list, inParts(list, items, LINES_AT_ONCE, draw));
  byId(id).hidden = !items.length;
}

function testCard(test, cases, open) {
  const seconds = test.cases.reduce((sum, item) => sum + item.seconds, 0);
  const facts = [test.counts, test.ran ? duration(seconds) : "no case ran", test.file];
  const lack = { className: `lack ${report.warnings.length ? "partial" : "quiet"}` };
  const title = [
    testSign(test),
    make("h2", {}, test.name),
    make("span", { className: "quiet" }, facts.filter(Boolean).join(" · ")),
    test.lack && make("span", lack, test.lack),
  ];
  const grid = cases.length && new Grid(test, cases);
  const card = folded({ className: "card test", open }, title, () => [
    test.events.map(eventBlock),
    diagnosisBlock(test),
    grid && grid.draw(shown.width),
  ]);
  test.drawn = { card, cases, grid };
  return card;
}

function drawTests({ filter, only }) {
  const query = parseFilter(filter);
  const cards = make("div", {});
  let [matches, drawn] = [0, 0];
  for (const test of report.tests) {
    test.drawn = null;
    let cases = matching(test, query);
    if (only) cases = cases?.filter(isBad);
    if (!cases || (only && !cases.length && !test.events.some(isBad))) continue;
    cards.append(testCard(test, cases, drawn < CASES_OPEN_AT_FIRST));
    matches += cases.length;
    drawn += Math.max(cases.length, 30);
  }
  const isFiltered = filter.trim() || only;
  const nothing = () => make("p", {}, isFiltered ? whyNoMatch(query) : "No case ran.");
  byId("tests").replaceChildren(cards.children.length ? cards : nothing());
  byId("tests").className = isFiltered ? "filtered" : "";
  byId("matches").textContent = isFiltered ? counted(matches, "case") : "";
}

/** Draws the cell of a case, unless the filter hides it. Returns whether it is now on the page. */
function drawCell({ test, item }) {
  if (!test.drawn?.cases.includes(item)) return false;
  const { card } = test.drawn;
  card.open = true;
  card.ontoggle();
  test.drawn.grid.reveal(item);
  return true;
}

function drawCase(id) {
  const [previous, found, panel] = [shown.item, casesById.get(id), byId("detail")];
  const hadFocus = panel.contains(document.activeElement);
  shown.item = found?.item;
  document.querySelector(".chosen")?.classList.remove("chosen");
  panel.hidden = !id;
  if (id && !found) {
    const close = make("button", { className: "action close", onclick: closeCase }, "Close");
    panel.replaceChildren(make("p", {}, `This report has no case ${id}.`), close);
  }
  if (!id && hadFocus) previous?.cell?.focus();
  if (!found) return;
  const hasCell = drawCell(found);
  if (hasCell) found.item.cell.classList.add("chosen");
  if (found.item === previous) return;
  panel.replaceChildren(casePanel(found.test, found.item));
  panel.scrollTop = 0;
  for (const row of panel.querySelectorAll(".rows .first")) centre(row);
  if (hasCell) found.item.cell.scrollIntoView({ block: "nearest" });
  panel.focus({ preventScroll: true });
}

/** Returns the width that a grid has while a case is open, so that opening one moves no cell. */
function gridWidth() {
  const share = innerWidth > NARROW_SCREEN ? 1 - PANEL_SHARE : 1;
  return Math.floor(byId("columns").clientWidth * share) - 48;
}

function draw() {
  const state = readAddress();
  if (byId("filter").value !== state.filter) byId("filter").value = state.filter;
  byId("only-failures").checked = Boolean(state.only);
  const view = addressOf({ ...state, case: "" });
  if (view !== shown.view) {
    shown.view = view;
    drawTests(state);
  }
  drawCase(state.case);
}

/** Lays the grids out again. All else stays, so the focus and the open sections do. */
function fitGrids() {
  // A scroll bar that comes or goes is no reason to.
  if (Math.abs(gridWidth() - shown.width) <= 20) return;
  shown.width = gridWidth();
  for (const { drawn } of report.tests) if (drawn?.grid.body) drawn.grid.draw(shown.width);
}

/** Gives each case the id that its address holds, which stays the same from run to run. */
function identify() {
  const uses = new Map();
  for (const { name } of report.tests) uses.set(name, (uses.get(name) ?? 0) + 1);
  for (const test of report.tests) {
    test.hasTwin = uses.get(test.name) > 1;
    for (const item of test.cases) {
      const name = [test.file, ...test.name.split(".").slice(0, -1), item.name]
        .join("::")
        .toWellFormed();
      item.id = name;
      for (let run = 2; casesById.has(item.id); run += 1) item.id = `${name} (${run})`;
      casesById.set(item.id, { test, item });
    }
  }
}

function start() {
  identify();
  const entry = (each) => (each.tests ? failureEntry : outsideEntry)(each);
  fillSection("failures", failureEntries(), entry);
  const rank = (test) => (hasFailed(test) ? 0 : test.ran ? 2 : 1);
  report.tests.sort((a, b) => rank(a) - rank(b));
  const selected = report.select ? ` Only the cases with ${report.select}.` : "";
  byId("about").textContent = `Started ${report.started.replace("T", " ")}.${selected}`;
  byId("warnings").append(
    ...report.warnings.map((text) => make("p", { className: "warning" }, text)),
  );
  for (const [outcome, [, word]] of Object.entries(OUTCOMES)) {
    byId("legend").append(make("span", {}, sign(outcome), ` ${word}`));
  }
  fillSection("notes", report.notes, (note) => make("p", {}, note));
  fillSection("skips", skipReasons(), skipEntry);

  const [filter, only] = [byId("filter"), byId("only-failures")];
  filter.addEventListener("input", () => navigate({ filter: filter.value }, true));
  only.addEventListener("change", () => navigate({ only: only.checked ? "failures" : "" }));
  addEventListener("keydown", ({ key, target }) => {
    const clearsFilter = target === filter && filter.value;
    if (key === "Escape" && !clearsFilter && !byId("detail").hidden) closeCase();
  });
  addEventListener("popstate", draw);
  addEventListener("resize", fitGrids);
  shown.width = gridWidth();
  draw();
}

start();
