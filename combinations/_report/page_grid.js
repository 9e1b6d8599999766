// The grid of one test's outcomes.

const MAX_COLUMNS = 12;
const MIN_FILL = 0.5;
const ROWS_AT_ONCE = 100;
// Widths in pixels, as page.css draws them. A label wraps only past UNBROKEN_LETTERS.
const CELL_WIDTH = 84;
const LETTER_WIDTH = 7.4;
const LABEL_PADDING = 14;
const UNBROKEN_LETTERS = 14;

const placeOf = (item, axes) => axes.map((axis) => item.values[axis]).join();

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

/** Splits the axes between rows and columns. A sparse matrix or a narrow screen gets few columns. */
function layout(test, cases, width) {
  const count = (axes) => new Set(cases.map((item) => placeOf(item, axes))).size;
  const widths = test.axes.map(({ key, labels }) => {
    const letters = labels.reduce((n, x) => Math.max(n, (x ?? ABSENT).length), key.length);
    return Math.min(letters, UNBROKEN_LETTERS) * LETTER_WIDTH + LABEL_PADDING;
  });
  let down = [...test.axes.keys()];
  let across = [];
  for (const axis of [...down].reverse()) {
    const [fewer, more] = [down.filter((each) => each !== axis), [axis, ...across]];
    const widest = Math.max(...more.map((each) => widths[each]));
    const labels = Math.max(
      widest,
      fewer.reduce((sum, each) => sum + widths[each], 0),
    );
    if (labels > width) continue;
    const columns = count(more);
    if (columns > MAX_COLUMNS || columns === count(across)) continue;
    if (across.length && columns > 2 * count(fewer)) continue;
    if (labels + columns * Math.max(widest, CELL_WIDTH) > width) continue;
    if (cases.length > MIN_FILL * columns * count(fewer)) [down, across] = [fewer, more];
  }
  return { down, across };
}

function heading(properties, text) {
  const element = make("th", properties, text);
  element.style.minWidth = `${Math.min(text.length, UNBROKEN_LETTERS)}ch`;
  return element;
}

function cell(test, item) {
  const [mark, word] = OUTCOMES[item.outcome];
  const simulated = item.simulated ? " simulated" : "";
  const title = `${word}${simulated}: ${describe(pairsOf(test, item))}`;
  const text = item.outcome === "skipped" ? "skip" : duration(item.seconds) + (simulated && " sim");
  const className = `cell ${item.outcome}${simulated}`;
  item.cell = make(
    "button",
    { className, title, ariaLabel: title, tabIndex: -1 },
    `${mark} ${text}`,
  );
  item.cell.item = item;
  item.cell.onclick = () => navigate({ case: item.id });
  return item.cell;
}

function gridHead(test, { down, across }, columns) {
  const rows = across.map((axis, depth) => {
    const properties = { className: "key across", colSpan: Math.max(down.length, 1) };
    const row = make("tr", {}, heading(properties, test.axes[axis].key));
    let last;
    for (const [item] of columns) {
      const place = placeOf(item, across.slice(0, depth + 1));
      if (place === last) row.lastChild.colSpan += 1;
      else row.append(heading({ scope: "col" }, labelOf(test, item, axis)));
      last = place;
    }
    return row;
  });
  const keys = down.map((x) => heading({ className: "key", scope: "col" }, test.axes[x].key));
  const gap = make("th", { className: "key", colSpan: columns.length });
  return make(
    "thead",
    {},
    rows,
    keys.length && make("tr", {}, across.length ? [keys, gap] : [gap, keys]),
  );
}

function gridRow(test, { down, across }, columns, cases) {
  const cells = new Map(columns.map(([item]) => [placeOf(item, across), make("td", {})]));
  for (const item of cases) cells.get(placeOf(item, across)).append(cell(test, item));
  const heads = down.map((axis) => heading({ scope: "row" }, labelOf(test, cases[0], axis)));
  // A lone outcome goes first, where many keys cannot push it out of sight.
  if (!across.length) return make("tr", {}, [...cells.values()], heads);
  return make("tr", {}, heads, !down.length && make("th", {}), [...cells.values()]);
}

/** Returns the cell that an arrow key leads to. Left and right go on into the next row. */
function neighbour(from, key) {
  let cells = [...from.closest("tbody").querySelectorAll(".cell")];
  if (key === "ArrowUp" || key === "ArrowDown") {
    cells = cells.filter((each) => each.parentNode.cellIndex === from.parentNode.cellIndex);
  }
  return cells[cells.indexOf(from) + (key === "ArrowUp" || key === "ArrowLeft" ? -1 : 1)];
}

/** Makes the grid one stop for Tab, with arrow keys inside it. */
function addKeys(body, more) {
  let stop = body.querySelector(".failed, .error") ?? body.querySelector(".cell");
  stop.tabIndex = 0;
  body.addEventListener("focusin", ({ target }) => {
    stop.tabIndex = -1;
    stop = target;
    stop.tabIndex = 0;
  });
  body.addEventListener("keydown", (event) => {
    const { key, target, altKey, ctrlKey, metaKey, shiftKey } = event;
    if (!key.startsWith("Arrow") || altKey || ctrlKey || metaKey || shiftKey) return;
    event.preventDefault();
    const isForward = key === "ArrowDown" || key === "ArrowRight";
    if (isForward && !more.hidden && !neighbour(target, key)) more.click();
    const next = neighbour(target, key);
    next?.focus({ preventScroll: true });
    next?.scrollIntoView({ block: "nearest" });
  });
}

/** Some cases of a test, drawn a part at a time. */
class Grid {
  constructor(test, cases) {
    Object.assign(this, { test, cases, element: make("div", {}) });
  }

  /** Fits the outcomes in `width` pixels. A new layout keeps the focus, and what was in view. */
  draw(width) {
    const axes = layout(this.test, this.cases, width);
    if (`${axes.across}` === `${this.axes?.across}`) return this.element;
    const focused = this.element.contains(document.activeElement) && document.activeElement;
    const chosen = this.element.querySelector(".chosen");
    const rowsDrawn = this.body?.children.length;
    this.build(axes);
    while (this.body.children.length < rowsDrawn && !this.more.hidden) this.more.click();
    if (chosen) this.reveal(chosen.item).classList.add("chosen");
    if (focused) (focused.item ? this.reveal(focused.item) : this.more).focus();
    return this.element;
  }

  /** Returns the cell of a case. If its row is not drawn yet, that row alone is put on top. */
  reveal(item) {
    if (!this.body.contains(item.cell ?? null)) {
      this.body.prepend(this.rowOf(this.rows.find((row) => row.includes(item))));
    }
    return item.cell;
  }

  build(axes) {
    const { test, cases } = this;
    const [columns, rows] = [groupBy(cases, axes.across), groupBy(cases, axes.down)];
    const sorted = rows.length > ROWS_AT_ONCE && cases.some(isBad);
    if (sorted) rows.sort((a, b) => b.some(isBad) - a.some(isBad));
    // Each row is made once, so one that was put on top moves to its place when its turn comes.
    const rowOf = (row) => (row.element ??= gridRow(test, axes, columns, row));
    const body = make("tbody", {});
    const more = inParts(body, rows, ROWS_AT_ONCE, rowOf);
    addKeys(body, more);
    const head = gridHead(test, axes, columns);
    const table = make("table", { className: axes.across.length ? "" : "list" }, head, body);
    const frame = make("div", { className: "scroll" }, table);
    // A cell that is scrolled into view must not end up under the headers.
    const clearHead = () => (frame.style.scrollPaddingTop = `${head.offsetHeight + 6}px`);
    new ResizeObserver(clearHead).observe(head);
    const note = sorted ? [make("p", { className: "quiet" }, "Rows with failures come first.")] : [];
    this.element.replaceChildren(...note, frame, more);
    Object.assign(this, { axes, rows, rowOf, body, more });
  }
}
