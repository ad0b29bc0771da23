// Finds nodes by name, op, cluster or reason.

const RESULTS_AT_A_TIME = 40;
const CLUSTER_QUERY = /(?:compiled in )?\bcluster\s*(\d+)\b/;

/** A cluster's number or a reason's words give the very nodes that the overview counts. */
function search(query) {
  const wanted = query.toLowerCase().replace(/^\^|:\d+$/g, "");
  const number = Number(CLUSTER_QUERY.exec(wanted)?.[1]);
  if (number) {
    const members = GRAPHS[DATA.clusters[number - 1]?.graph]?.nodes.filter((node) => node.after && node.cluster === number);
    return ranked(members ?? [], wanted.replace(CLUSTER_QUERY, "").trim());
  }
  const phrase = wanted.replace(/^left out:?\s+/, "").replace(/\s+/g, " ");
  const isMeant = (title) => (phrase.includes(" ") ? title.toLowerCase().includes(phrase) : title === phrase);
  const reasons = DATA.reasons.filter((reason) => isMeant(reason.title));
  if (reasons.length) return reasons.flatMap((reason) => nodesAt(reason.nodes));
  const alias = Object.hasOwn(DATA.aliases, query) ? GRAPHS[0].byName.get(DATA.aliases[query]) : null;
  const found = ranked(GRAPHS.flatMap((graph) => graph.nodes), wanted);
  return alias ? [alias, ...found.filter((node) => node !== alias)] : found;
}

/** The nodes that hold every word, those with that very name first. */
function ranked(nodes, wanted) {
  const words = wanted.split(/\s+/);
  const ranks = [[], [], [], [], []];
  const rank = (node, name) => {
    if (name === wanted && node.fate !== "unused") return 0;
    if (node.fate === "unused" || node.reason === "RUNS_ONCE") return 4;
    return name.endsWith(`/${wanted}`) ? 1 : words.includes(node.op.toLowerCase()) ? 2 : 3;
  };
  for (const node of nodes) {
    const name = node.name.toLowerCase();
    node.haystack ??= [name, node.op, node.origin, node.headline, node.detail].join("\n").toLowerCase();
    if (words.every((word) => node.haystack.includes(word))) ranks[rank(node, name)].push(node);
  }
  return ranks.flat();
}

function setUpSearch(input, list, app) {
  let [found, names, options, active] = [[], [], [], 0];
  const total = Object.assign(make("li.note"), { role: "status" });
  const setOpen = (isOpen) => {
    list.hidden = !isOpen;
    input.setAttribute("aria-expanded", isOpen);
  };
  const choose = (node) => (setOpen(false), app.show(node));
  const option = (node, index) => {
    const where = node.graph.index ? ` · in ${functionName(node.graph)}` : "";
    const text = make("span.grow", make("span.name", breakable(names[index])));
    text.append(make("small.ops", `${node.op} · ${node.headline}${where}`));
    const element = make("li.row", make(`i.${toneOf(node)}`), text);
    return Object.assign(element, { id: `result${index}`, role: "option", title: node.name, onclick: () => choose(node) });
  };
  const extend = () => {
    for (const node of found.slice(options.length, 2 * options.length + RESULTS_AT_A_TIME)) {
      options.push(list.appendChild(option(node, options.length)));
    }
  };
  const point = (index) => {
    if (index >= options.length) extend();
    options[active]?.setAttribute("aria-selected", false);
    active = (index + options.length) % options.length || 0;
    options[active]?.setAttribute("aria-selected", true);
    input.setAttribute("aria-activedescendant", options[active]?.id ?? "");
    options[active]?.scrollIntoView({ block: "nearest" });
  };
  const update = () => {
    const query = input.value.trim();
    found = query ? search(query) : [];
    [names, options] = [rowNames(found), []];
    total.textContent = plural(found.length, "node");
    list.replaceChildren(total);
    setOpen(query !== "");
    point(0);
  };
  input.addEventListener("input", update);
  input.addEventListener("focus", update);
  input.addEventListener("blur", () => setOpen(false));
  list.addEventListener("scroll", () => list.scrollTop + 2 * list.clientHeight > list.scrollHeight && extend());
  list.addEventListener("mousedown", (event) => event.preventDefault()); // The input must keep the focus.
  input.addEventListener("keydown", (event) => {
    if (event.key === "ArrowDown" || event.key === "ArrowUp") point(active + (event.key === "ArrowUp" ? -1 : 1));
    else if (event.key === "Enter" && found.length) choose(found[active]);
    else if (event.key === "Escape") input.blur();
    else return;
    event.preventDefault();
  });
}
