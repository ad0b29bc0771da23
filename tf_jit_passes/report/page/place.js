// Remembers what the user is looking at, so that it stays where it is while the picture changes.

/** The closed boxes with their places on the screen: the selected one if it shows, then from the middle outwards. */
function landmarks(canvas, selected) {
  const { clientWidth: width, clientHeight: height } = canvas.svg;
  const marks = canvas.items.filter((item) => !item.isOpen).map((item) => {
    const [x, y] = canvas.onScreen(item);
    const distance = item === selected && canvas.shows(item) ? -1 : Math.hypot(x - width / 2, y - height / 2);
    return { item, x, y, distance };
  });
  return marks.sort((a, b) => a.distance - b.distance);
}

/** The box that shows a node: its own, or that of the outermost closed group around it. */
function boxOf(node, tree, open) {
  let box = tree.leafOf.get(node);
  for (let group = box?.parent; group?.parent; group = group.parent) if (!open.has(group.key)) box = group;
  return box;
}

const firstLandmarkIn = (tree, marks) => marks.find(({ item }) => item.leaves.some((node) => tree.leafOf.has(node)));

/** Opens in another tree the name scopes that are open in `items`, and the way to the landmark. */
function carryFolds(items, mark, tree, open) {
  const scopes = new Map(items.filter((item) => item.isScope).map((item) => [item.path.join("/"), item.isOpen]));
  for (const groups = [tree.root]; groups.length; ) {
    const group = groups.pop();
    const wasOpen = group.isScope ? scopes.get(group.path.join("/")) : undefined;
    if (wasOpen !== undefined) wasOpen ? open.add(group.key) : open.delete(group.key);
    groups.push(...group.children.filter((child) => !child.node));
  }
  const leaves = mark?.item.leaves.filter((node) => tree.leafOf.has(node)) ?? [];
  for (let group = tree.leafOf.get(leaves[0])?.parent; group?.parent; group = group.parent) {
    // One of about the landmark's size stands for it, and may stay closed.
    if (mark.item.node || group.leaves.length > 2 * mark.item.leaves.length) open.add(group.key);
  }
}

/** Pans so that the landmark is where it was. Where a group has opened, its first box takes the place. */
function returnTo(mark, canvas, tree, open) {
  const boxes = mark.item.leaves.map((node) => boxOf(node, tree, open)).filter(Boolean);
  const [x, y] = canvas.onScreen(boxes.reduce((first, box) => (box.top < first.top ? box : first)));
  canvas.move(canvas.x + mark.x - x, canvas.y + mark.y - y);
}
