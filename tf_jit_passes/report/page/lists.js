// Elements, and lists of nodes of any length. Every string from the model goes in as text.

const FIRST_ROWS = 12;
// A longer name gives up the scopes that do not tell it from its neighbours.
const SHORT_NAME = 34;

/** An element. `tag` may carry classes, as in "p.note". Children that are false or empty are skipped. */
function make(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  element.append(...children.flat().filter(Boolean));
  return element;
}

function button(tag, action, ...children) {
  return Object.assign(make(tag, ...children), { type: "button", onclick: action });
}

/** A name that may wrap after each slash. */
const breakable = (name) => name.split(/(?<=\/)/).flatMap((part) => [part, make("wbr")]);
/** A sentence with its flags set apart. */
const prose = (text) => text.split(/(--[a-z-]+)/).map((part, index) => (index % 2 ? make("code", part) : part));
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Each name with its last part, and with the scopes at which it branches off from the others. */
function distinctNames(names) {
  const trie = new Map();
  const walks = names.map((name) => {
    let level = trie;
    return name.split("/").map((scope) => {
      const siblings = level;
      if (!level.has(scope)) level.set(scope, new Map());
      level = level.get(scope);
      return { scope, siblings };
    });
  });
  return walks.map((walk, index) => {
    if (names[index].length <= SHORT_NAME) return names[index];
    const kept = walk.map(({ scope, siblings }, depth) => (siblings.size > 1 || depth === walk.length - 1 ? scope : "…"));
    return kept.filter((scope, depth) => scope !== "…" || kept[depth - 1] !== "…").join("/");
  });
}

/** What the rows of a list call these nodes. Two graphs may each have a node of one name. */
function rowNames(nodes) {
  const counts = new Map();
  for (const { name } of nodes) counts.set(name, (counts.get(name) ?? 0) + 1);
  const suffix = ({ name, graph }) => (counts.get(name) > 1 && graph.index ? ` in ${functionName(graph)}` : "");
  return distinctNames(nodes.map((node) => node.name)).map((name, index) => name + suffix(nodes[index]));
}

const functionName = (graph) => graph.name.replace(/^__inference_/, "") || graph.role;

/** The first rows, and a button that brings more each time, until all are there. */
function paged(count, row, start = 0, size = FIRST_ROWS) {
  const end = count <= start + size + 1 ? count : start + size;
  const rows = Array.from({ length: end - start }, (_, offset) => row(start + offset));
  if (end === count) return rows;
  const showMore = () => {
    const next = paged(count, row, end, Math.min(5 * size, 2000));
    more.replaceWith(...next);
    next[0].focus({ preventScroll: true });
  };
  const more = button("button.row.more", showMore, `Show more (${(count - end).toLocaleString("en")} left)`);
  return [...rows, more];
}

/** `noteOf` gets a node and its position in the list. */
function nodeLinks(nodes, app, noteOf = (node) => node.op) {
  const names = rowNames(nodes);
  return paged(nodes.length, (index) => {
    const node = nodes[index];
    const parts = [make(`i.${toneOf(node)}`), make("span.name", breakable(names[index])), make("small", noteOf(node, index))];
    return Object.assign(button("button.row", () => app.show(node), parts), { title: `${node.name}\n${node.headline}` });
  });
}
