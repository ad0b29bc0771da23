// The story's nodes, and the tree of clusters and name scopes in which they are drawn.

const DATA = JSON.parse(document.getElementById("data").textContent);
const SENTENCES = "op fate headline detail advice reason addedBy origin outputs cost place code".split(" ");
const HUES = 7;
// XLA could take these ops, or they are no work. Any other reason is drawn as an obstacle.
const BY_CHOICE = new Set(
  `REASON_UNSPECIFIED INTERFACE RUNS_ONCE CONSTANT FASTER_IN_TENSORFLOW NO_GAIN TOO_SMALL DECLUSTERED
  ALREADY_COMPILED USER_CHOICE OUT_OF_FUEL`.split(/\s+/),
);
const STORES = new Set(["Const", "VarHandleOp", "VariableV2", "Variable"]);
// A group with more children is cut into parts, which bounds the time of each layout.
const MOST_CHILDREN = 120;
const PART_SIZE = 50;
const DEEPEST_SCOPE = 12;

const GRAPHS = DATA.graphs.map((graph, index) => {
  const sketch = (edges) => edges && { op: DATA.texts[edges[0]], inputs: edges[1], controls: edges[2] };
  const result = { ...graph, index };
  result.nodes = graph.nodes.map((record) => {
    const node = { standIns: [], obstacles: [], bodies: [], ...record, graph: result };
    for (const key of SENTENCES) node[key] = DATA.texts[record[key] ?? 0];
    node.before = sketch(record.before);
    node.after = record.after === 1 ? node.before : sketch(record.after);
    return node;
  });
  result.byName = new Map(result.nodes.map((node) => [node.name, node]));
  return result;
});

const nodesAt = (addresses) => addresses.map(([graph, position]) => GRAPHS[graph].nodes[position]);
const clusterTone = (number) => `hue${(number - 1) % HUES}`;
const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** The class that colours a node. */
function toneOf(node, stage) {
  if (node.fate !== "compiled" && node.fate !== "left_out" && !(stage === "after" && node.after)) return "gone";
  if (node.cluster) return clusterTone(node.cluster);
  return node.reason && !BY_CHOICE.has(node.reason) ? "blocked" : "plain";
}

function sourcesOf(node, stage) {
  const { inputs, controls } = node[stage];
  return [...inputs, ...controls].map((index) => node.graph.nodes[index]);
}

/** Weights and their readers would outnumber the ops. */
function isQuiet(node, stage) {
  const { op, inputs } = node[stage];
  const isHandle = (other) => other.op === "_Arg" && /^resource/.test(other.outputs);
  const isStore = (other) => STORES.has(other[stage]?.op) || other.isWeights || isHandle(other);
  const isRead = (other) => isStore(other) || other[stage]?.op === "ReadVariableOp";
  if (op === "NoOp") return node.addedBy !== "" || sourcesOf(node, stage).every(isRead);
  return isRead(node) || (op === "Identity" && inputs.length === 1 && isRead(node.graph.nodes[inputs[0]]));
}

/** An item is a node, or a group of items. `leaves` are the nodes under it, and `path` is its name scope. */
class Tree {
  constructor(graph, stage, shows) {
    this.stage = stage;
    const present = graph.nodes.filter((node) => node[stage]);
    const shown = present.filter(shows);
    this.leafOf = new Map();
    const sets = new Map();
    const loose = [];
    for (const node of shown.length ? shown : present) {
      const path = node.name.split("/", DEEPEST_SCOPE + 1).slice(0, -1);
      const leaf = { key: `node ${node.name}`, node, leaves: [node], path };
      this.leafOf.set(node, leaf);
      const set = setOf(node, stage);
      if (set && !sets.has(set.key)) sets.set(set.key, { ...set, units: [] });
      (set ? sets.get(set.key).units : loose).push(leaf);
    }
    for (const set of sets.values()) this.fill(Object.assign(set, gathered(set.units)));
    for (const set of sets.values()) if (set.isAside) set.path = [];
    const units = [...loose, ...sets.values()];
    this.root = this.fill({ key: "", ...gathered(units) });
  }

  fill(group) {
    group.prefix = group.path;
    let children = scopesOf(group.units, group.key);
    for (let round = 0; round < DEEPEST_SCOPE; round++) {
      const tangled = this.tangledScopes(children);
      if (!tangled.size) break;
      children = children.flatMap((child) => (tangled.has(child) ? scopesOf(child.units, child.key) : [child]));
    }
    for (const child of children) if (child.units && !child.children) this.fill(child);
    if (children.length > MOST_CHILDREN) children = this.inOrder(children);
    for (let level = 0; children.length > MOST_CHILDREN; level++) children = partsOf(children, group, level);
    return adopt(group, children);
  }

  /** For each item, the items that it reads, each with whether data flows. */
  edgesAmong(items) {
    const owner = new Map(items.flatMap((item) => item.leaves.map((node) => [node, item])));
    const edges = new Map(items.map((item) => [item, new Map()]));
    for (const [node, item] of owner) {
      sourcesOf(node, this.stage).forEach((source, position) => {
        const other = owner.get(source);
        if (!other || other === item || /NextIteration$/.test(source.op)) return;
        edges.get(item).set(other, edges.get(item).get(other) || position < node[this.stage].inputs.length);
      });
    }
    return edges;
  }

  /** Scopes that the data leaves and enters again. Their boxes would hide the order of things. */
  tangledScopes(items) {
    const tangled = new Set();
    if (!items.some((item) => item.isScope) || items.length > 10 * MOST_CHILDREN) return tangled;
    const graph = new dagre.graphlib.Graph();
    const ids = new Map(items.map((item, index) => [item, String(index)]));
    for (const [item, sources] of this.edgesAmong(items)) {
      for (const source of sources.keys()) graph.setEdge(ids.get(source), ids.get(item));
    }
    for (const circle of dagre.graphlib.alg.findCycles(graph)) {
      const members = circle.map((id) => items[id]);
      const scopes = members.filter((item) => item.isScope);
      const size = scopes.reduce((sum, scope) => sum + scopesOf(scope.units, "").length, items.length);
      if (size <= MOST_CHILDREN || members.some((item) => item.cluster)) scopes.forEach((s) => tangled.add(s));
    }
    return tangled;
  }

  /** Each item soon after those that it reads. */
  inOrder(items) {
    const edges = this.edgesAmong(items);
    const read = new Set([...edges.values()].flatMap((sources) => [...sources.keys()]));
    const order = [];
    const seen = new Set();
    const stack = [[null, [...items.filter((item) => !read.has(item)), ...items].values()]];
    while (stack.length) {
      const { value: next, done } = stack.at(-1)[1].next();
      if (done) order.push(stack.pop()[0]);
      else if (!seen.has(next)) stack.push([next, edges.get(next).keys()]);
      seen.add(next);
    }
    return order.slice(0, -1);
  }
}

/** The group that takes a node whatever its name. */
function setOf(node, stage) {
  if (stage === "after" && node.cluster) {
    return { key: `cluster ${node.cluster}`, title: `Cluster ${node.cluster}`, cluster: node.cluster };
  }
  if (node.reason === "RUNS_ONCE") return { key: "once", title: "Saving and initializing", isAside: true };
  return stage === "before" && node.fate === "pruned" ? { key: "pruned", title: "Pruned", isAside: true } : null;
}

function gathered(units) {
  let path = units[0]?.path ?? [];
  for (const unit of units) {
    const differs = path.findIndex((scope, depth) => scope !== unit.path[depth]);
    if (differs >= 0) path = path.slice(0, differs);
  }
  return { units, path, leaves: units.flatMap((unit) => unit.leaves) };
}

/** The units, with those that share their next name scope gathered. */
function scopesOf(units, key) {
  const depth = gathered(units).path.length;
  const buckets = new Map();
  for (const unit of units) {
    const scope = unit.path[depth] ?? unit;
    if (!buckets.has(scope)) buckets.set(scope, []);
    buckets.get(scope).push(unit);
  }
  return [...buckets].flatMap(([scope, members]) =>
    members.length < 3 ? members : [{ key: `${key}/${scope}`, isScope: true, ...gathered(members) }],
  );
}

function partsOf(items, group, level) {
  const count = Math.ceil(items.length / PART_SIZE);
  return Array.from({ length: count }, (_, index) => {
    const members = items.slice((index * items.length) / count, ((index + 1) * items.length) / count);
    const names = { key: `${group.key} part ${level} ${index}`, title: `Part ${index + 1} of ${count}` };
    return adopt({ ...names, ...gathered(members), prefix: group.prefix }, members);
  });
}

function adopt(group, children) {
  for (const child of children) child.parent = group;
  return Object.assign(group, { children });
}
