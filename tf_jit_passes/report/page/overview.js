// The side panel with the whole model's figures.

const MOST_CLUSTERS = 6;
const MOST_OP_TYPES = 4;

const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);
const figure = (value, label) => make("div.figure", make("strong", value), make("small", label));

function meter(share, tone) {
  const bar = make(`i.${tone}`);
  bar.style.width = `${100 * Math.min(share, 1)}%`;
  return make("span.meter", bar);
}

/** Its content is made when it is first opened. */
function folded(summary, content) {
  const element = make("details", make("summary", summary));
  element.addEventListener("toggle", () => element.append(...content().filter(Boolean)), { once: true });
  return element;
}

/** A row that lists nodes, and marks them in the graph while it is open. One is open at a time. */
function pickable(summary, label, nodes, app, note) {
  const element = folded(summary, () => [note, ...nodeLinks(nodes, app, (node) => node.cost || node.op)]);
  element.setAttribute("name", "picked");
  element.addEventListener("toggle", () => {
    if (element.open) app.pick({ label, nodes: new Set(nodes), element });
    else if (app.picked?.element === element) app.pick(null);
  });
  return element;
}

/** What was measured, or that nothing was. */
function outcome() {
  const { tuning, nothingGains, untimed } = DATA;
  const [before, after] = tuning?.times ?? [];
  const times = after
    ? [figure(`${before} → ${after}`, "measured before and after"), figure(`${tuning.speedup.toFixed(2)}x`, "as fast")]
    : [before ? figure(before, "measured, and unchanged") : figure("Not timed", "so all times here are estimates")];
  return make(
    "div.outcome",
    nothingGains && make("p.verdict.plain", make("strong", nothingGains)),
    make("div.figures", times),
    !before && untimed && make("p.note", prose(untimed)),
  );
}

function remainingRows(app) {
  const row = ({ op, is_compiled: isCompiled, share, nodes }) => {
    const where = isCompiled ? "compiled" : "in TensorFlow";
    const name = make("span.grow", `${op} `, isCompiled && make("small.beside", where), meter(share, isCompiled ? "hue0" : "plain"));
    const note = !nodes.length && make("p.note", "These are a cluster's guard, or ops that TensorFlow has fused.");
    return pickable([name, make("b", percent(share))], `${op}, ${where}`, nodesAt(nodes), app, note);
  };
  const rest = DATA.remaining.slice(MOST_OP_TYPES);
  const share = percent(rest.reduce((sum, part) => sum + part.share, 0));
  const others = [make("span.grow", plural(rest.length, "other")), make("b", share)];
  const isDivided = DATA.isTraced && DATA.remaining.some((part) => part.is_compiled);
  const note = isDivided && make("p.note", "Within clusters, the estimates divide it.");
  return [...DATA.remaining.slice(0, MOST_OP_TYPES).map(row), rest.length && folded(others, () => rest.map(row)), note];
}

function clusterRow(cluster, app) {
  const title = `Cluster ${cluster.number}`;
  const size = `${plural(cluster.size, "op")}${cluster.is_method ? ", in a method" : ""}`;
  const name = make("span.grow", `${title} `, make("small.beside", size));
  const swatch = make(`i.${clusterTone(cluster.number)}`);
  const row = button("button.row", () => app.showCluster(cluster), swatch, name, make("b", cluster.gain.split(",")[0]));
  return Object.assign(row, { title: `Estimated ${cluster.gain}` });
}

function reasonRow(reason, app) {
  const nodes = nodesAt(reason.nodes);
  const ops = make("small.ops", `${plural(nodes.length, "op")}: ${reason.ops.slice(0, 6).join(", ")}`);
  const name = make("span.grow", capital(reason.title), ops, meter(reason.share, nodes[0] ? toneOf(nodes[0]) : "plain"));
  return pickable([name, make("b", percent(reason.share))], reason.title, nodes, app, make("p.note", prose(reason.advice)));
}

function rewriteRow({ kind, purpose, nodes: entries }, app) {
  const content = () => {
    const pairs = entries.map(([graph, name, note]) => [GRAPHS[graph].byName.get(name), note]).filter(([node]) => node);
    const links = nodeLinks(pairs.map(([node]) => node), app, (node, index) => pairs[index][1] || node.op);
    return [purpose && make("p.note", purpose), ...links];
  };
  return folded([make("span.grow", kind), make("b", entries.length.toLocaleString("en"))], content);
}

function tuningRows({ headline, timings, candidates }) {
  const best = Math.max(1, ...candidates.map((candidate) => candidate[2]));
  const row = ([name, outcome, speedup, detail]) => {
    const note = make("small.ops", detail ? `${outcome}: ${detail}` : outcome);
    const bar = meter(speedup / best, outcome === "kept" ? "hue0" : "plain");
    const text = Object.assign(make("span.grow", name, note, bar), { title: detail });
    return make("div.row", text, speedup && make("b", `${speedup.toFixed(2)}x`));
  };
  return [
    make("p.note", headline),
    ...timings.map(([call, gain]) => make("div.row", make("span.grow", call, make("small.ops", gain)))),
    folded([make("span.grow", "Plans tried"), make("b", `${candidates.length}`)], () => candidates.map(row)),
  ];
}

function overview(app) {
  const { clusters, tuning } = DATA;
  const rest = clusters.slice(MOST_CLUSTERS);
  const module = (each) => {
    const number = clusters.find((cluster) => cluster.name === each.name)?.number;
    const name = make("span.grow", number ? `Cluster ${number}` : each.name);
    return folded([name, make("b", `${each.domains.length}`)], () => domainList(each));
  };
  const noModules = make("p.note", prose("Nothing is sharded, so there are no boundaries. --hlo lists the instructions."));
  return [
    outcome(),
    section(`Remaining time, ${DATA.isTraced ? "measured" : "estimated"}`, remainingRows(app)),
    section(
      "Clusters, with estimated gain",
      clusters.length && make("p.note", `They hold ${percent(DATA.compiledShare)} of the work.`),
      clusters.slice(0, MOST_CLUSTERS).map((cluster) => clusterRow(cluster, app)),
      rest.length && folded(make("span.grow", `${rest.length} more`), () => rest.map((c) => clusterRow(c, app))),
    ),
    section("Stayed out, by share of the work", DATA.reasons.map((reason) => reasonRow(reason, app))),
    section("Folded, fused and lowered", DATA.rewrites.map((rewrite) => rewriteRow(rewrite, app))),
    section("Timings", tuning && tuningRows(tuning)),
    section("HLO domains", DATA.modules.map(module), clusters.length && !DATA.modules.length && noModules),
    section("Notes", DATA.notes.map((note) => make("p.note", prose(note)))),
  ];
}
