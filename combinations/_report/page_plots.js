// How far a case was from its reference: each module, and each recorded value.

const PLOT = { width: 340, height: 120, left: 44, right: 10, top: 14, bottom: 8 };
const PHASES = { forward: "output", backward: "backward pass", gradient: "parameters' gradients" };
const DIAMOND = "M0,-5L5,0L0,5L-5,0Z";

const brief = (number) => (number === null ? "n/a" : number ? number.toExponential(1) : "0");
const exceeds = ({ error, tolerance }) => error === null || error > tolerance;
const overFloor = ({ error, floor }) => (error === null || !floor ? null : error / floor);

function times(ratio) {
  if (ratio === null) return "n/a";
  const isPlain = ratio === 0 || (ratio >= 0.01 && ratio < 1e4);
  return `${isPlain ? Number(ratio.toPrecision(2)) : brief(ratio)}×`;
}

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) element.append(child);
  return element;
}

/** Returns the ticks of a logarithmic axis, and its height for a number. Null stands above all. */
function logScale(numbers) {
  const powers = numbers.filter(Boolean).map(Math.log10);
  const least = Math.floor(powers.reduce((a, b) => Math.min(a, b), powers[0] ?? 0));
  const most = Math.max(Math.ceil(powers.reduce((a, b) => Math.max(a, b), least)), least + 1);
  // Zero and null each get a line of their own, outside the powers of ten.
  const [top, bottom] = [PLOT.top, PLOT.height - PLOT.bottom];
  const high = numbers.includes(null) ? top + 18 : top;
  const low = numbers.includes(0) ? bottom - 18 : bottom;
  const ofPower = (power) => low + ((high - low) * (power - least)) / (most - least);
  const shown = new Set([least, Math.round((least + most) / 2), most]);
  const ticks = [...shown].map((power) => [`1e${power}`, ofPower(power)]);
  if (numbers.includes(0)) ticks.push(["0", bottom]);
  if (numbers.includes(null)) ticks.push(["n/a", top]);
  return { ticks, y: (n) => (n === null ? top : n === 0 ? bottom : ofPower(Math.log10(n))) };
}

/** Plots `count` things from left to right. `draw` is given their places, and returns the marks. */
function plot(about, count, numbers, draw) {
  const { ticks, y } = logScale(numbers);
  const step = (PLOT.width - PLOT.left - PLOT.right) / count;
  const x = (index) => PLOT.left + index * step;
  const axis = ticks.flatMap(([text, at]) => [
    shape("path", { class: "tick", d: `M${x(0)},${at}H${x(count)}` }),
    shape("text", { x: PLOT.left - 5, y: at + 3 }, text),
  ]);
  const r = Math.max(1.2, Math.min(3, step / 2));
  const point = (index, number, name, title) => {
    const attributes = { class: name, transform: `translate(${x(index + 0.5)},${y(number)})` };
    const [tag, form] = name === "beyond" ? ["path", { d: DIAMOND }] : ["circle", { r }];
    return shape(tag, { ...attributes, ...form }, shape("title", {}, title));
  };
  // A line with one level for each thing, which is broken where a level is null.
  const levels = (name, heights) => {
    const d = heights.map((each, n) => (each === null ? "" : `M${x(n)},${y(each)}h${step}`));
    const joined = d.map((each, n) => (d[n - 1] ? each.replace("M", "L") : each));
    return shape("path", { class: name, d: joined.join("") });
  };
  const viewBox = `0 0 ${PLOT.width} ${PLOT.height}`;
  const marks = draw({ x, point, levels });
  return shape("svg", { viewBox, role: "img", "aria-label": about }, axis, marks.flat());
}

function centre(row) {
  const frame = row.closest(".rows");
  frame.scrollTop = row.offsetTop - frame.clientHeight / 2;
}

/** Returns a plot above a table with a row for each point. A click on the plot finds that row. */
function linked(svg, caption, headings, rows) {
  const points = rows.filter((row) => row.firstChild.tagName === "TD");
  svg.classList.add("overview");
  svg.onclick = ({ clientX }) => {
    const box = svg.getBoundingClientRect();
    const x = ((clientX - box.left) * PLOT.width) / box.width - PLOT.left;
    const index = Math.floor((x / (PLOT.width - PLOT.left - PLOT.right)) * points.length);
    const row = points[Math.max(0, Math.min(index, points.length - 1))];
    for (const each of points) each.classList.toggle("pointed", each === row);
    centre(row);
  };
  const head = make("tr", {}, ...headings.map((text) => make("th", {}, text)));
  const table = make("table", {}, make("thead", {}, head), make("tbody", {}, rows));
  return [
    make("figure", {}, svg, make("figcaption", { className: "quiet" }, caption)),
    make("div", { className: "rows", tabIndex: 0 }, table),
  ];
}

const tableRow = (isFirst, ...cells) =>
  make("tr", { className: isFirst ? "first" : "" }, ...cells.map((each) => make("td", {}, each)));

const moduleName = ({ name }) => name || "(the model)";
const modulePlace = (each) =>
  `${moduleName(each)} (${each.kind}), in its ${PHASES[each.phase] ?? each.phase}`;
const firstDifference = (module) => `First differs in ${modulePlace(module)}.`;

function modulesSection(modules) {
  const ratios = modules.map(({ ratio }) => ratio);
  const first = modules.findIndex(({ is_first }) => is_first);
  const startsPhase = (n) => modules[n].phase !== modules[n - 1]?.phase;
  const starts = [...modules.keys()].filter(startsPhase);
  const draw = ({ x, point, levels }) => [
    // With accumulation the phases may take turns, too often to be named.
    starts.flatMap((start, n) => {
      const hasRoom = x(starts[n + 1] ?? modules.length) - x(start) > 50;
      const name = shape("text", { class: "phase", x: x(start) + 3, y: 8 }, modules[start].phase);
      const line = shape("path", { class: "tick", d: `M${x(start)},0V${PLOT.height}` });
      return hasRoom ? [line, name] : [line];
    }),
    levels("floor", Array(modules.length).fill(1)),
    ratios.map((ratio, n) => point(n, ratio, "module", `${modulePlace(modules[n])}: ${times(ratio)}`)),
    first < 0 ? [] : point(first, ratios[first], "beyond", modulePlace(modules[first])),
  ];
  const largest = ratios.reduce((a, b) => Math.max(a, b ?? 0), 100);
  const rows = modules.flatMap((each, n) => {
    const meter = make("span", { className: "meter" });
    const share = Math.log1p(each.ratio ?? 0) / Math.log1p(largest);
    meter.style.setProperty("--share", `${100 * share}%`);
    const kind = make("span", { className: "quiet" }, ` ${each.kind}`);
    const name = [each.is_first && "◆ ", moduleName(each), kind];
    const row = tableRow(each.is_first, name, meter, times(each.ratio));
    return startsPhase(n) ? [make("tr", {}, make("th", { colSpan: 3 }, each.phase)), row] : [row];
  });
  const svg = plot("Each module's error over its floor", modules.length, [1, ...ratios], draw);
  const caption = "Error over floor, in order of execution: ◆ first to differ, ┈ floor.";
  const finding = first < 0 ? "No module is blamed." : firstDifference(modules[first]);
  return make(
    "section",
    { id: "modules" },
    make("h3", {}, "Modules"),
    make("p", {}, finding),
    linked(svg, caption, ["module", "", "over floor"], rows),
  );
}

function comparedSection(compared) {
  const first = compared.findIndex(exceeds);
  const [errors, tolerances, floors] = ["error", "tolerance", "floor"].map((field) =>
    compared.map((each) => each[field]),
  );
  const measured = floors.filter((floor) => floor !== null);
  const draw = ({ point, levels }) => [
    levels("tolerance", tolerances),
    measured.length ? levels("floor", floors) : [],
    compared.map((each, n) => point(n, each.error, exceeds(each) ? "beyond" : "within", each.name)),
  ];
  const rows = compared.map((each, n) =>
    tableRow(
      n === first,
      `${exceeds(each) ? "◆" : "●"} ${each.name}`,
      brief(each.error),
      brief(each.tolerance),
      ...(measured.length ? [brief(each.floor), times(overFloor(each))] : []),
    ),
  );
  const headings = ["value", "error", "allowed", ...(measured.length ? ["floor", "over"] : [])];
  const numbers = [...errors, ...tolerances, ...measured];
  const svg = plot("Each recorded value's error", compared.length, numbers, draw);
  const caption = `● within, ◆ beyond, ╌ allowed${measured.length ? ", ┈ floor" : ""}.`;
  const beyond = compared.filter(exceeds).length;
  return make(
    "section",
    { id: "compared" },
    make("h3", {}, "Error against the reference"),
    make("p", {}, `${beyond} of ${counted(compared.length, "value")} beyond what is allowed.`),
    linked(svg, `In order of recording: ${caption}`, headings, rows),
  );
}
