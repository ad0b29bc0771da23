// The panel that tells the story of one node or cluster.

function section(title, ...content) {
  const parts = content.flat().filter(Boolean);
  return parts.length > 0 && make("section", make("h3", title), parts);
}

function facts(pairs) {
  const rows = Object.entries(pairs).filter(([, value]) => value);
  return make("dl", rows.flatMap(([name, value]) => [make("dt", name), make("dd", value)]));
}

function obstacleCard(obstacle, graph, app) {
  const names = obstacle.path.length ? new Set(obstacle.path.flat()) : [obstacle.producer, obstacle.consumer];
  const nodes = [...names].map((name) => graph.byName.get(name)).filter(Boolean);
  return make(
    "div.card",
    make("p", `${capital(obstacle.detail)}.`),
    nodeLinks(nodes, app),
    obstacle.advice && make("p.note", prose(obstacle.advice)),
    button("button.action", () => app.mark(nodes), obstacle.path.length ? "Show the path" : "Show both"),
  );
}

function nodeDetails(node, app) {
  const { graph } = node;
  const stage = node[app.stage] ? app.stage : "before";
  const position = graph.nodes.indexOf(node);
  const reads = (other) => other[stage]?.inputs.includes(position) || other[stage]?.controls.includes(position);
  const inside = graph.nodes.filter((other) => node.fate === "inlined" && other.name.startsWith(`${node.name}/`));
  const cluster = node.cluster && DATA.clusters[node.cluster - 1];
  const body = (index) => button("button.row", () => app.enter(GRAPHS[index]), make("span.name", GRAPHS[index].name));
  return [
    make("h2", breakable(node.name)),
    make(`div.verdict.${toneOf(node)}`, make("strong", node.headline), node.detail && make("p", node.detail)),
    section("What you can do", node.advice && make("p", prose(node.advice))),
    facts({
      Op: node.op,
      Gives: node.outputs,
      Cost: node.cost && `about ${node.cost} in TensorFlow`,
      Cluster: cluster && button("button.link", () => app.showCluster(cluster), `Cluster ${cluster.number}`),
      "Added by": node.addedBy && `the pass ${node.addedBy}`,
      Was: node.origin && breakable(node.origin),
    }),
    section("Python", node.code && make("pre", node.code), node.place && make("p.note", breakable(node.place))),
    section("Why it cannot join its neighbours", node.obstacles.map((o) => obstacleCard(o, graph, app))),
    section("In its place", nodeLinks([...node.standIns.map((name) => graph.byName.get(name)), ...inside], app)),
    section("Runs", node.bodies.map(body)),
    section("Reads", nodeLinks(node[stage] ? sourcesOf(node, stage) : [], app)),
    section("Read by", nodeLinks(graph.nodes.filter(reads), app)),
  ];
}

function clusterDetails(cluster, app) {
  const module = DATA.modules.find((other) => other.name === cluster.name);
  const notes = cluster.notes.map((note) => make("p", note));
  return [
    make("h2", `Cluster ${cluster.number}`),
    make(`div.verdict.${clusterTone(cluster.number)}`, make("strong", `Estimated ${cluster.gain}`), notes),
    facts({
      Name: cluster.name,
      Size: plural(cluster.size, "op"),
      Device: cluster.device,
      Ops: cluster.ops.join(", "),
    }),
    section("Compiled for", cluster.shapes.map((shapes) => make("pre", breakable(shapes)))),
    section("Where it ends", cluster.obstacles.map((o) => obstacleCard(o, GRAPHS[cluster.graph], app))),
    section("HLO domains", module && domainList(module)),
  ];
}

function domainList(module) {
  const row = (index) => {
    const { annotation, computation, instructions } = module.domains[index];
    const name = make("span.name", annotation || "no sharding");
    const summary = make("summary", name, make("small", plural(instructions.length, "instruction")));
    return make("details", summary, make("pre", [`in ${computation}`, ...instructions].join("\n")));
  };
  return [module.error && make("p.note", module.error), ...paged(module.domains.length, row)];
}
