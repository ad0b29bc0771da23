// Draws a tree, and lets the user move through it with a pointer or the keyboard.

const ZOOM = { least: 0.02, most: 2.5, legible: 0.6, readable: 0.8, step: 1.25 };
const DIRECTIONS = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] };

function shape(parent, tag, attributes, text) {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text !== undefined) element.textContent = text;
  return parent.appendChild(element);
}

class Canvas {
  /** `activate` is called with the item that the user clicks, or presses Enter on. */
  constructor(svg, activate) {
    Object.assign(this, { svg, scene: svg.querySelector("#scene"), x: 0, y: 0, scale: 1, items: [] });
    this.itemOf = new WeakMap();
    const itemAt = (event) => this.itemOf.get(event.target.closest(".item"));
    svg.addEventListener("click", (event) => itemAt(event) && !this.dragged && activate(itemAt(event)));
    svg.addEventListener("keydown", (event) => {
      if (event.key in DIRECTIONS) this.step(itemAt(event), DIRECTIONS[event.key]);
      else if (event.key === "Enter" || event.key === " ") itemAt(event) && activate(itemAt(event));
      else return;
      event.preventDefault();
    });
    svg.addEventListener("focusin", (event) => event.target.matches(":focus-visible") && this.reach(itemAt(event)));
    svg.addEventListener("pointerdown", () => (this.dragged = 0, this.travel = 0));
    svg.addEventListener("pointermove", (event) => this.drag(event));
    svg.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
  }

  draw(tree, open) {
    this.root = measure(tree.root, tree, open);
    this.items = [];
    this.links = [];
    this.scene.replaceChildren();
    this.drawInside(this.root, 0, 0, tree.stage);
    this.items[0]?.element.setAttribute("tabindex", 0);
  }

  drawInside(group, left, top, stage) {
    const [x, y] = [left + group.inset.x, top + group.inset.y];
    const lines = shape(this.scene, "g", { transform: `translate(${x} ${y})`, "aria-hidden": true });
    for (const link of group.inner.links) {
      link.element = shape(lines, "path", { class: link.isData ? "edge" : "edge control", d: curve(link.points) });
      this.links.push(link);
    }
    for (const item of group.children.toSorted((a, b) => a.y - b.y || a.x - b.x)) {
      Object.assign(item, { left: x + item.x, top: y + item.y });
      this.drawItem(item, stage);
      if (item.isOpen) this.drawInside(item, item.left, item.top, stage);
    }
  }

  drawItem(item, stage) {
    const { node, width, height, isOpen } = item;
    const tone = node ? toneOf(node, stage) : item.cluster ? clusterTone(item.cluster) : "plain";
    const kind = node ? "node" : `${item.cluster ? "cluster" : "scope"} ${isOpen ? "open" : "closed"}`;
    const label = node ? `${node.name}, ${node[stage].op}. ${node.headline}` : captionsOf(item, stage).join(", ");
    const transform = `translate(${item.left} ${item.top})`;
    const element = shape(this.scene, "g", { class: `item ${kind} ${tone}`, transform, role: "button", tabindex: -1 });
    shape(element, "title", {}, label);
    shape(element, "rect", { class: "box", width, height, rx: node ? 7 : 11 });
    // Only its title closes a group. The rest of it is background.
    if (isOpen) shape(element, "rect", { class: "handle", width, height: GROUP.header });
    const [title, note] = item.captions;
    if (!node) {
      element.setAttribute("aria-expanded", isOpen);
      shape(element, "path", { class: "twisty", d: isOpen ? "M11 13l4.5 5 4.5-5" : "M13 10.5l5 4.5-5 4.5" });
    }
    shape(element, "text", { class: "title", x: BOX.padding + (node ? 0 : 16), y: node ? 18 : 19.5 }, title);
    const place = isOpen ? { x: item.titleWidth + 2 * BOX.padding, y: 19.5 } : { x: BOX.padding, y: node ? 33 : 35 };
    shape(element, "text", { class: "note", ...place }, note);
    if (!node && !isOpen) this.drawShares(element, item, stage);
    if (!node && !isOpen) item.badge = shape(element, "text", { class: "badge", x: width - 6, y: -4 });
    this.itemOf.set(element, item);
    this.items.push(Object.assign(item, { element }));
  }

  /** A closed group shows the colours of what it holds. */
  drawShares(element, item, stage) {
    const counts = new Map();
    for (const tone of item.leaves.map((node) => toneOf(node, stage))) counts.set(tone, (counts.get(tone) ?? 0) + 1);
    let x = BOX.padding;
    for (const [tone, count] of [...counts].sort()) {
      const width = ((item.width - 2 * BOX.padding) * count) / item.leaves.length;
      shape(element, "rect", { class: `share ${tone}`, x, y: item.height - 9, width, height: 3 });
      x += width;
    }
  }

  /** Outlines the selected item and its edges, and the marked nodes. A closed group tells how many it holds. */
  highlight(selected, marked, isPath) {
    for (const item of this.items) {
      const count = item.isOpen ? 0 : item.leaves.filter((node) => marked.has(node)).length;
      item.isMarked = count > 0;
      item.element.classList.toggle("selected", item === selected);
      item.element.classList.toggle("marked", item.isMarked);
      if (!item.node && !item.isOpen) item.badge.textContent = count ? count.toLocaleString("en") : "";
    }
    this.scene.classList.toggle("has-marks", !isPath && this.items.some((item) => item.isMarked));
    for (const { element, source, target } of this.links) {
      const isOnPath = isPath && [source, target].every((end) => end.leaves.some((node) => marked.has(node)));
      element.classList.toggle("selected", source === selected || target === selected);
      element.classList.toggle("marked", isOnPath);
    }
  }

  /** The middle of the item's title. */
  onScreen(item) {
    return [this.x + (item.left + item.width / 2) * this.scale, this.y + (item.top + BOX.height / 2) * this.scale];
  }

  shows(item) {
    const [x, y] = this.onScreen(item);
    return x > 0 && x < this.svg.clientWidth && y > 0 && y < this.svg.clientHeight;
  }

  focus(item) {
    for (const other of this.items) other.element.setAttribute("tabindex", other === item ? 0 : -1);
    item.element.focus({ preventScroll: true });
  }

  /** Moves the focus to the nearest item in a direction. An open group counts where its title is. */
  step(from, [dx, dy]) {
    const centre = (item) => [item.left + item.width / 2, item.top + (item.isOpen ? GROUP.header : item.height) / 2];
    const distance = (item) => {
      const [x, y] = centre(item).map((value, axis) => value - centre(from)[axis]);
      const [along, across] = [x * dx + y * dy, Math.abs(x * dy + y * dx)];
      return along > 1 ? along + (dx ? 4 : 0.6) * across : Infinity;
    };
    const next = from && this.items.reduce((best, item) => (distance(item) < distance(best) ? item : best), from);
    if (next) this.focus(next), this.reach(next);
  }

  move(x, y, scale = this.scale) {
    Object.assign(this, { x, y, scale });
    this.scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  }

  zoom(factor, x = this.svg.clientWidth / 2, y = this.svg.clientHeight / 2) {
    const ratio = Math.min(Math.max(this.scale * factor, Math.min(ZOOM.least, this.scale)), ZOOM.most) / this.scale;
    this.move(x - (x - this.x) * ratio, y - (y - this.y) * ratio, this.scale * ratio);
  }

  fit() {
    const { clientWidth: width, clientHeight: height } = this.svg;
    const { root } = this;
    const scale = Math.max(Math.min(width / root.width, (height - 16) / root.height, 1.1), ZOOM.least / 10);
    this.move((width - root.width * scale) / 2, (height - root.height * scale) / 2 - GROUP.header * scale * 0.6, scale);
  }

  /** The first picture: everything if that is legible, the top of a narrow graph, or else the largest part. */
  begin() {
    this.fit();
    if (this.scale >= ZOOM.legible || !this.items.length) return;
    const { clientWidth: width, clientHeight: height } = this.svg;
    const { root } = this;
    const scale = ZOOM.readable;
    const size = (item) => (item.isAside ? 0 : item.leaves.length);
    let item = root;
    do [item] = item.children.toSorted((a, b) => size(b) - size(a) || a.top - b.top);
    while (item.isOpen && item.width * scale > width);
    // It goes to the middle, as far as that leaves no empty margin.
    const offset = (wanted, room, length) => (length <= room ? (room - length) / 2 : Math.max(room - length, Math.min(0, wanted)));
    const x = offset(width / 2 - (item.left + item.width / 2) * scale, width, root.width * scale);
    const wantedTop = root.width * scale <= width ? 0 : height / 2 - item.top * scale;
    this.move(x, offset(wantedTop, height, root.height * scale), scale);
  }

  /** Shows all of these items at once. */
  frame(items) {
    const { clientWidth: width, clientHeight: height } = this.svg;
    const span = (start, size) => items.reduce(
      ([low, high], item) => [Math.min(low, item[start]), Math.max(high, item[start] + item[size])],
      [Infinity, -Infinity],
    );
    const [[left, right], [top, bottom]] = [span("left", "width"), span("top", "height")];
    const scale = Math.min(Math.max(this.scale, ZOOM.readable), (width - 48) / (right - left), (height - 48) / (bottom - top));
    this.move((width - (left + right) * scale) / 2, (height - (top + bottom) * scale) / 2, scale);
  }

  centre(item) {
    const { clientWidth: width, clientHeight: height } = this.svg;
    const scale = Math.max(this.scale, ZOOM.readable);
    const y = item.top + Math.min(item.height / 2, height / 2 / scale - GROUP.height);
    this.move(width / 2 - (item.left + item.width / 2) * scale, height / 2 - y * scale, scale);
  }

  /** Pans just enough to show the item's title. */
  reach(item) {
    if (!item) return;
    const shift = (start, size, room) => Math.max(24 - start, Math.min(0, room - 24 - start - size));
    const { scale, x, y, svg } = this;
    const dx = shift(x + item.left * scale, item.closedWidth * scale, svg.clientWidth);
    this.move(x + dx, y + shift(y + item.top * scale, GROUP.height * scale, svg.clientHeight));
  }

  drag(event) {
    if (event.buttons !== 1) return;
    this.travel += Math.hypot(event.movementX, event.movementY);
    this.dragged = this.travel > 4;
    if (!this.dragged) return;
    this.svg.setPointerCapture(event.pointerId);
    this.move(this.x + event.movementX, this.y + event.movementY);
  }

  wheel(event) {
    event.preventDefault();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    const { left, top } = this.svg.getBoundingClientRect();
    const amount = Math.max(-40, Math.min(40, event.deltaY * unit));
    if (event.ctrlKey || event.metaKey) this.zoom(2 ** (-amount / 100), event.clientX - left, event.clientY - top);
    else this.move(this.x - event.deltaX * unit, this.y - event.deltaY * unit);
  }
}
