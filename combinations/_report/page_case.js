// The panel that shows one case.

function casePanel(test, item) {
  const facts = [...pairsOf(test, item), ["took", `${item.seconds.toFixed(4)} s`]];
  if (item.backend) facts.push(["ran on", item.backend + (item.simulated ? ", simulated" : "")]);
  if (item.own_reference) facts.push(["compared", "with nothing: it is its own reference"]);
  const close = make("button", { className: "action close", onclick: closeCase }, "Close");
  return make(
    "div",
    {},
    make("div", { className: "bar" }, make("h2", {}, sign(item.outcome), ` ${test.name}`), close),
    make("p", { className: "quiet" }, item.name),
    item.message && make("p", { className: "message" }, item.message),
    item.rerun && [make("h3", {}, "Rerun"), commandBlock(item.rerun)],
    make(
      "dl",
      {},
      facts.map(([key, value]) => [make("dt", {}, key), make("dd", {}, value)]),
    ),
    item.modules.length && modulesSection(item.modules),
    item.compared.length && comparedSection(item.compared),
    item.events.filter(({ outcome }) => outcome !== "passed").map(eventBlock),
  );
}
