// What is shown, and how it changes.

// How many boxes may be visible at first, and after the button that opens a level.
const FIRST_BOXES = 44;
const MOST_BOXES = 1500;
const LANDMARKS_KEPT = 20;

const byId = (id) => document.getElementById(id);
const keysAbove = (item) => (item.parent ? [item.parent.key, ...keysAbove(item.parent)] : []);

class App {
  constructor() {
    Object.assign(this, { stage: "after", marked: new Set(), pinned: new Set(), opened: new Map(), history: [] });
    this.canvas = new Canvas(byId("canvas"), (item) => this.activate(item));
  }

  /** Shows a graph from its start. */
  view(graph, stage = this.stage) {
    this.load(graph, stage);
    this.draw();
    this.canvas.begin();
  }

  load(graph, stage) {
    Object.assign(this, { graph, stage });
    const shows = (node) => byId("constants").checked || this.pinned.has(node) || !isQuiet(node, stage);
    this.tree = new Tree(graph, stage, shows);
    const key = `${graph.index} ${stage}`;
    const isNew = !this.opened.has(key);
    if (isNew) this.opened.set(key, new Set());
    this.open = this.opened.get(key);
    if (isNew) this.unfoldLargest();
    byId("graphs").value = graph.index;
    for (const id of ["before", "after"]) byId(id).setAttribute("aria-pressed", id === stage);
  }

  /** Draws again after a change, with what the user was looking at in the same place. */
  keepingPlace(change) {
    const { canvas, tree } = this;
    const [items, marks] = [canvas.items, landmarks(canvas, this.selectedItem())];
    change();
    const mark = firstLandmarkIn(this.tree, marks);
    if (this.tree !== tree) carryFolds(items, mark, this.tree, this.open);
    this.draw();
    mark ? returnTo(mark, canvas, this.tree, this.open) : canvas.begin();
  }

  restage(stage) {
    this.keepingPlace(() => this.load(this.graph, stage));
    if (this.selected) this.select(this.selected);
  }

  /** About a box, so that zooming in never ends on empty background. */
  zoom(factor) {
    const [mark] = landmarks(this.canvas, this.selectedItem());
    mark ? this.canvas.zoom(factor, mark.x, mark.y) : this.canvas.zoom(factor);
  }

  /** The number of visible boxes, and the closed groups among them, the largest first. */
  survey() {
    const below = (group) => group.children.flatMap((item) => [item, ...(this.open.has(item.key) ? below(item) : [])]);
    const items = below(this.tree.root);
    const closed = items.filter((item) => !item.node && !this.open.has(item.key));
    return [items.length, closed.sort((a, b) => b.leaves.length - a.leaves.length)];
  }

  /** Opens what gives a useful first picture. Several clusters say more while they are closed. */
  unfoldLargest() {
    const total = this.tree.root.leaves.length;
    for (;;) {
      const [boxes, closed] = this.survey();
      const largest = closed.find((item) => !item.isAside);
      const isWorthIt = (item) =>
        total <= FIRST_BOXES / 2 || (item.cluster ? boxes < 8 && item === largest : 20 * item.leaves.length > total);
      const fits = (item) => boxes + item.children.length <= FIRST_BOXES || (item === largest && (boxes < 12 || 2 * item.leaves.length > total));
      const next = closed.find((item) => !item.isAside && isWorthIt(item) && fits(item));
      if (!next) return;
      this.open.add(next.key);
    }
  }

  unfoldLevel() {
    let [boxes, closed] = this.survey();
    for (const item of closed) if ((boxes += item.children.length) <= MOST_BOXES) this.open.add(item.key);
  }

  draw() {
    this.canvas.draw(this.tree, this.open);
    this.highlight();
  }

  /** A path's marks come before those of the row that is picked in the overview. */
  highlight() {
    const { selected, marked, picked } = this;
    const box = this.selectedItem() ?? (selected && boxOf(selected, this.tree, this.open));
    this.canvas.highlight(box, marked.size || !picked ? marked : picked.nodes, marked.size > 0);
    byId("back").disabled = !this.history.length;
  }

  selectedItem() {
    const { selected } = this;
    return selected && this.canvas.items.find((item) => (item.node ?? DATA.clusters[item.cluster - 1]) === selected);
  }

  select(subject) {
    const panel = byId("details");
    const widthBefore = this.canvas.svg.clientWidth;
    Object.assign(this, { selected: subject, marked: new Set() });
    panel.hidden = !subject;
    if (subject) {
      const close = button("button.dismiss", () => this.dismiss(), "×");
      close.setAttribute("aria-label", "Close the details");
      const content = subject.number ? clusterDetails(subject, this) : nodeDetails(subject, this);
      panel.replaceChildren(close, ...content.filter(Boolean));
      panel.scrollTop = 0;
    }
    this.canvas.move(this.canvas.x + (this.canvas.svg.clientWidth - widthBefore) / 2, this.canvas.y);
    this.highlight();
  }

  dismiss() {
    const item = this.selectedItem();
    this.select(null);
    if (item) this.canvas.focus(item);
  }

  activate(item) {
    const { canvas } = this;
    const subject = item.node ?? DATA.clusters[item.cluster - 1];
    if (subject && this.selected && subject !== this.selected) this.remember();
    if (subject) this.select(subject);
    if (!item.node) {
      const [x, y] = [item.left + item.width / 2, item.top];
      if (!this.open.delete(item.key)) this.open.add(item.key);
      this.draw();
      // The group stays where it is, while the rest makes room.
      const dx = x - item.left - item.width / 2;
      canvas.move(canvas.x + dx * canvas.scale, canvas.y + (y - item.top) * canvas.scale);
    }
    canvas.focus(item);
    if (item.node || !item.isOpen) canvas.reach(item);
  }

  /** Makes nodes of one graph visible, and returns their items. */
  reveal(nodes) {
    const { graph } = nodes[0];
    const stage = [this.stage, "after", "before"].find((each) => nodes.every((node) => node[each]));
    const isThere = graph === this.graph && stage === this.stage && nodes.every((n) => this.tree.leafOf.has(n));
    if (!isThere) {
      if (stage) nodes.forEach((node) => this.pinned.add(node));
      this.view(graph, stage ?? "before");
    }
    const items = nodes.map((node) => this.tree.leafOf.get(node)).filter(Boolean);
    for (const key of items.flatMap(keysAbove)) this.open.add(key);
    this.draw();
    return items;
  }

  /** Call it before leaving a place, so that `back` can return there. */
  remember() {
    const { graph, stage, selected, canvas } = this;
    const marks = landmarks(canvas, this.selectedItem()).slice(0, LANDMARKS_KEPT);
    this.history.push({ graph, stage, selected, marks, open: [...this.open], scale: canvas.scale });
  }

  back() {
    if (!this.history.length) return;
    const { graph, stage, selected, marks, open, scale } = this.history.pop();
    this.opened.set(`${graph.index} ${stage}`, new Set(open));
    this.view(graph, stage);
    this.select(selected);
    const mark = firstLandmarkIn(this.tree, marks);
    if (mark) this.canvas.move(0, 0, scale), returnTo(mark, this.canvas, this.tree, this.open);
    if (this.selectedItem()) this.canvas.focus(this.selectedItem());
  }

  enter(graph) {
    this.remember();
    this.view(graph);
  }

  show(node) {
    this.remember();
    const [item] = this.reveal([node]);
    this.select(node);
    if (!item) return byId("details").focus(); // An inlined call is in neither picture.
    this.canvas.centre(item);
    this.canvas.focus(item);
  }

  showCluster(cluster) {
    this.remember();
    if (this.graph.index !== cluster.graph || this.stage !== "after") this.view(GRAPHS[cluster.graph], "after");
    let item = [...this.tree.leafOf.values()].find((leaf) => leaf.node.cluster === cluster.number);
    while (item && !item.cluster) item = item.parent;
    for (const key of item ? keysAbove(item) : []) this.open.add(key);
    this.draw();
    this.select(cluster);
    if (item) this.canvas.centre(item), this.canvas.focus(item);
  }

  mark(nodes) {
    this.marked = new Set(nodes);
    const items = this.reveal(nodes);
    if (items.length) this.canvas.frame(items);
  }

  /** Marks the nodes of a row in the overview, and brings one into sight if none is. */
  pick(picked) {
    Object.assign(this, { picked, marked: new Set() });
    const nodes = [...(picked?.nodes ?? [])];
    const here = nodes.filter((node) => node.graph === this.graph);
    if (nodes.length && !here.some((node) => this.tree.leafOf.has(node))) {
      // They are in another graph or stage, or hidden as constants.
      const { graph } = here[0] ?? nodes[0];
      const own = nodes.filter((node) => node.graph === graph && node.after);
      if (own.every((node) => isQuiet(node, "after"))) own.forEach((node) => this.pinned.add(node));
      this.remember();
      this.view(graph, "after");
    }
    this.highlight();
    const boxes = nodes.map((node) => boxOf(node, this.tree, this.open)).filter(Boolean);
    if (boxes.length && !boxes.some((box) => this.canvas.shows(box))) this.canvas.centre(boxes[0]);
    Object.assign(byId("picked"), { hidden: !picked, textContent: picked?.label ?? "" });
  }
}
