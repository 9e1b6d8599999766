// The filter. It takes names, and `key=value` as the select option does.

const TOKEN = /(?<!\w)'(?:[^'\\]|\\.)*'|(?<!\w)"(?:[^"\\]|\\.)*"| or |./gsu;
const PAIR = /^([^='"([{]*|.*\(backend\)\s*)=+(.*)$/s;
// How a class, a function or a dtype prints around its name.
const WRAPPED_NAME =
  /<(?:class|dtype:) '([\w.<>]+)'>|\bdtype\('(\w+)'\)|<(?:built-in )?function ([\w.<>]*\w)(?: at 0x\w+)?>/g;
const MODULE_ALIASES = { np: "numpy", jnp: "jax.numpy", tf: "tensorflow" };

const loose = (text) => text.replace(/[\s'"]/g, "").toLowerCase();
const unquoted = (text) => text.replace(/^(['"])(.*)\1$/s, "$2");
const numberIn = (text) => (/^[-+]?[\d.]/.test(text) ? Number(text.replaceAll("_", "")) : NaN);
const withoutModules = (text) => text.replace(/\b(?:[a-z_]\w*\.|<locals>\.)+(?=[a-z_])/gi, "");

/** Returns `numpy.float32` for `<class 'numpy.float32'>` and for `np.float32`. */
function dottedNames(text) {
  const unwrapped = text.replace(WRAPPED_NAME, (_, ...names) => names.find(Boolean));
  return loose(unwrapped.replace(/\b(np|jnp|tf)(?=\.)/g, (alias) => MODULE_ALIASES[alias]));
}

/** Returns whether a long label is `text` without its middle, or is cut from the same start. */
function isCutFrom(text, label) {
  const [start, end] = [label.indexOf("..."), label.lastIndexOf("...") + 3];
  if (label.length < 79 || start < 0 || !loose(text).startsWith(loose(label.slice(0, start)))) {
    return false;
  }
  return /\.\.\.['")\]}]*$/.test(text) || loose(text).endsWith(loose(label.slice(end)));
}

// The ways in which typed text can mean a label, surest first. The option also has the values to
// go by, so the last two work out from a label what its value would answer to.
const SPELLINGS = [
  (text, label) => text === label,
  (text, label) => text !== unquoted(text) && unquoted(text) === unquoted(label) && isNaN(label),
  (text, label) => loose(text) === loose(label) || numberIn(text) === numberIn(label),
  (text, label) => dottedNames(text) === dottedNames(label),
  (text, label) => {
    const [typed, shown] = [dottedNames(text), dottedNames(label)];
    return (
      withoutModules(typed) === shown ||
      typed === withoutModules(shown) ||
      label.includes(`name='${text}'`) ||
      isCutFrom(text, label)
    );
  },
];

/** Splits at each `separator` that is outside brackets and quotes. */
function split(text, separator) {
  const pieces = [""];
  let depth = 0;
  for (const token of text.match(TOKEN) ?? []) {
    if ("([{".includes(token)) depth += 1;
    else if (")]}".includes(token) && depth) depth -= 1;
    if (token === separator && !depth) pieces.push("");
    else pieces[pieces.length - 1] += token;
  }
  return pieces.map((piece) => piece.trim()).filter(Boolean);
}

function axisOf(test, key) {
  const exact = test.axes.findIndex((axis) => axis.key === key);
  const near = loose(key.replaceAll("-", "_"));
  return exact >= 0 ? exact : test.axes.findIndex((axis) => loose(axis.key) === near);
}

/** Returns the indices of the labels that `text` means. It may be `a or b`, as in a summary. */
function meant({ labels }, text) {
  for (const spells of SPELLINGS) {
    const found = [...labels.keys()].filter((index) => spells(text, labels[index] ?? ABSENT));
    if (found.length) return found;
  }
  const alternatives = split(text, " or ");
  return alternatives.length > 1 ? alternatives.flatMap((each) => meant({ labels }, each)) : [];
}

const axesOf = (key) => report.tests.flatMap((test) => test.axes[axisOf(test, key)] ?? []);
const isValue = (key, text) => axesOf(key).some((axis) => meant(axis, text).length);

/** Returns whether `word` is `name`, alone or after a file, a module or a class. */
function isFullName(word, test, name) {
  if (!word.endsWith(name)) return false;
  const parts = (text) =>
    text
      .replace(/\.py\b/, "")
      .split(/::|[./\\]/)
      .filter(Boolean);
  const typed = word.slice(0, word.length - name.length);
  const path = [...parts(test.file), ...test.name.split(".").slice(0, -1)];
  const qualifiers = parts(typed).filter((part) => part !== "__main__");
  const isWhole = !typed || /[.:]$/.test(typed);
  return isWhole && qualifiers.reverse().every((part, index) => part === path.at(-1 - index));
}

/** Returns the cases of a test that `word` names in full, or null if it names nothing there. */
function namedBy(word, test) {
  if (isFullName(word, test, test.name.split(".").at(-1))) return test.cases;
  const cases = test.cases.filter((item) => isFullName(word, test, item.name));
  return cases.length ? cases : null;
}

const isName = (word) => report.tests.some((test) => namedBy(word, test));

/** Reads the filter into words, and for each key the texts of the values that it may have. */
function parseFilter(text) {
  const [words, wanted] = [[], new Map()];
  let key;
  const want = (value) => wanted.set(key, [...(wanted.get(key) ?? []), value]);
  const read = (piece) => {
    const pair = piece.match(PAIR);
    const [left, right] = [pair?.[1].trim(), pair?.[2].trim()];
    if (left && right && isValue(left, right)) {
      key = left;
      return want(right);
    }
    if (!pair && key && isValue(key, piece)) return want(piece);
    // A space may separate things too, as in `test_step mode=eager`.
    const spaced = split(piece.replace(/\s*(=+)\s*/g, "$1"), " ");
    if (spaced.length > 1 && !isName(piece)) {
      const rest = pair && piece.slice(piece.indexOf(spaced[0]) + spaced[0].length).trim();
      const parts = rest && !spaced[0].includes("=") ? [spaced[0], rest] : spaced;
      return parts.forEach(read);
    }
    if (!left || !right || isName(piece)) return words.push(piece);
    key = left;
    want(right);
  };
  (isName(text.trim()) ? [text.trim()] : split(text, ",")).forEach(read);
  return { words: words.map((word) => ({ word, isFull: isName(word) })), wanted };
}

/** Returns the cases in whose file, name or values `word` occurs, or null if there are none. */
function containing(word, test) {
  const part = loose(word);
  if (loose(`${test.file}::${test.name}`).includes(part)) return test.cases;
  const hits = test.axes.map(({ key, labels }) =>
    labels.map((label) => loose(`${key}=${label ?? ABSENT}`).includes(part)),
  );
  const cases = test.cases.filter(
    (item) =>
      item.values.some((index, axis) => hits[axis][index]) || loose(item.name).includes(part),
  );
  return cases.length ? cases : null;
}

/** Returns the cases that pass the filter, or null to hide the test. A test may have no cases. */
function matching(test, { words, wanted }) {
  let cases = test.cases;
  for (const { word, isFull } of words) {
    const found = (isFull ? namedBy : containing)(word, test);
    if (!found) return null;
    const kept = new Set(found);
    cases = cases.filter((item) => kept.has(item));
  }
  for (const [key, texts] of wanted) {
    const axis = axisOf(test, key);
    if (axis < 0) return null;
    const indices = new Set(texts.flatMap((text) => meant(test.axes[axis], text)));
    cases = cases.filter((item) => indices.has(item.values[axis]));
  }
  return cases.length || !test.cases.length ? cases : null;
}

/** Says why nothing passes the filter. */
function whyNoMatch({ wanted }) {
  const listed = (texts) => {
    const distinct = [...new Set(texts)];
    return distinct.slice(0, 20).join(", ") + (distinct.length > 20 ? ", ..." : ".");
  };
  for (const [key, texts] of wanted) {
    const labels = axesOf(key).flatMap((axis) => axis.labels.map((label) => label ?? ABSENT));
    const keys = report.tests.flatMap((test) => test.axes.map((axis) => axis.key));
    if (!labels.length) return `No test has the key ${key}. The keys are: ${listed(keys)}`;
    const unknown = texts.find((text) => !isValue(key, text));
    if (unknown) return `No case has ${key}=${unknown}. Its values are: ${listed(labels)}`;
  }
  return "No case matches.";
}
