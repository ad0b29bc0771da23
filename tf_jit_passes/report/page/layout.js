// Sizes and positions. Each open group is laid out on its own, so no layout sees more than its children.

const BOX = { height: 42, least: 92, most: 260, padding: 11 };
const GROUP = { height: 50, header: 30, margin: 14, gap: 16 };
const FONT = getComputedStyle(document.body).fontFamily;
const FONTS = ["600 12.5px", "11px"];
const ruler = document.createElement("canvas").getContext("2d");

function widthOf(text, font) {
  ruler.font = `${font} ${FONT}`;
  return ruler.measureText(text).width;
}

/** Texts that fit a box. They lose their middles, unless that would make two of them look alike. */
function fitted(texts, font) {
  const isTooWide = (text) => widthOf(text, font) > BOX.most - 2 * BOX.padding;
  const names = distinctNames(texts);
  const cuts = names.map((name) => {
    let cut = name;
    for (let half = Math.min(name.length >> 1, 30); half > 1 && isTooWide(cut); half--) {
      cut = `${name.slice(0, half - 1)}…${name.slice(-half)}`;
    }
    return cut;
  });
  const isAmbiguous = (cut, index) => cuts.some((other, place) => other === cut && texts[place] !== texts[index]);
  return cuts.map((cut, index) => (isAmbiguous(cut, index) ? names[index] : cut));
}

function captionsOf(item, stage) {
  const depth = item.parent.prefix.length;
  if (item.node) return [item.node[stage].op, item.node.name.split("/").slice(depth).join("/")];
  if (!item.cluster) return [item.title ?? item.path.slice(depth).join("/"), plural(item.leaves.length, "op")];
  const cluster = DATA.clusters[item.cluster - 1];
  return [item.title, `${plural(cluster.size, "op")} · ${cluster.ops.slice(0, 2).join(", ")}`];
}

/** Siblings get their captions together, so that they can be told apart. */
function caption(items, stage) {
  const pairs = items.map((item) => captionsOf(item, stage));
  const [titles, notes] = FONTS.map((font, line) => fitted(pairs.map((pair) => pair[line]), font));
  items.forEach((item, index) => {
    item.captions = [titles[index], notes[index]];
    const [titleWidth, noteWidth] = FONTS.map((font, line) => widthOf(item.captions[line], font));
    item.titleWidth = titleWidth + (item.node ? 0 : 16);
    item.closedWidth = Math.max(BOX.least, Math.max(item.titleWidth, noteWidth) + 2 * BOX.padding);
    item.headerWidth = item.titleWidth + noteWidth + 3 * BOX.padding;
  });
}

/** Gives the item its size, and everything that is visible inside it a size and a position. */
function measure(item, tree, open) {
  item.isOpen = !item.node && (!item.parent || open.has(item.key));
  if (!item.isOpen) {
    return Object.assign(item, { width: item.closedWidth, height: item.node ? BOX.height : GROUP.height });
  }
  if (!item.children[0]?.captions) caption(item.children, tree.stage);
  const sizes = item.children.map((child) => measure(child, tree, open)).map((c) => `${c.width} ${c.height}`);
  if (item.sizes !== sizes.join()) {
    item.sizes = sizes.join();
    item.inner = arrange(item, tree);
  }
  item.width = Math.max(item.inner.width + 2 * GROUP.margin, item.headerWidth ?? 0);
  item.height = item.inner.height + GROUP.margin + GROUP.header + 6;
  item.inset = { x: (item.width - item.inner.width) / 2, y: GROUP.header + 6 };
  return item;
}

/** dagre places the children that have edges. The others go in rows below them. */
function arrange(group, tree) {
  const { children } = group;
  const ids = new Map(children.map((child, index) => [child, `n${index}`]));
  const links = [...tree.edgesAmong(children)].flatMap(([target, sources]) =>
    [...sources].map(([source, isData]) => ({ source, target, isData })),
  );
  // The best ranking takes far too long on a dense graph.
  const ranker = links.length > 2 * MOST_CHILDREN ? "tight-tree" : "network-simplex";
  const graph = new dagre.graphlib.Graph().setGraph({ ranksep: 26, nodesep: 20, edgesep: 8, ranker });
  const linked = new Set(links.flatMap((link) => [link.source, link.target]));
  for (const child of linked) graph.setNode(ids.get(child), { width: child.width, height: child.height });
  for (const { source, target, isData } of links) {
    graph.setEdge(ids.get(source), ids.get(target), { weight: isData ? 3 : 1 });
  }
  if (links.length) dagre.layout(graph);
  for (const child of linked) {
    const { x, y } = graph.node(ids.get(child));
    Object.assign(child, { x: x - child.width / 2, y: y - child.height / 2 });
  }
  for (const link of links) link.points = graph.edge(ids.get(link.source), ids.get(link.target)).points;
  const size = links.length ? graph.graph() : { width: 0, height: 0 };
  return { links, ...shelve(children.filter((child) => !linked.has(child)), size) };
}

function shelve(items, { width, height }) {
  const area = items.reduce((sum, item) => sum + (item.width + GROUP.gap) * (item.height + GROUP.gap), 0);
  const limit = Math.max(width, 1.5 * Math.sqrt(area));
  let x = 0;
  let y = height && height + GROUP.gap;
  for (const item of items) {
    if (x && x + item.width > limit) [x, y] = [0, height + GROUP.gap];
    Object.assign(item, { x, y });
    width = Math.max(width, x + item.width);
    height = Math.max(height, y + item.height);
    x += item.width + GROUP.gap;
  }
  return { width, height };
}

/** A smooth line from the first point to the last, bent towards those between. */
function curve(points) {
  const at = ({ x, y }) => `${x.toFixed(1)} ${y.toFixed(1)}`;
  const bends = points.slice(1, -1).map((point, index) => {
    const next = points[index + 2];
    const end = index + 3 === points.length ? next : { x: (point.x + next.x) / 2, y: (point.y + next.y) / 2 };
    return `Q${at(point)} ${at(end)}`;
  });
  return `M${at(points[0])}${bends.join("") || `L${at(points.at(-1))}`}`;
}
