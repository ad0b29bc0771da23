// Connects the buttons and the keys, and shows the first picture.

function start() {
  const app = new App();
  const { canvas } = app;
  const actions = {
    before: () => app.restage("before"),
    after: () => app.restage("after"),
    back: () => app.back(),
    open: () => app.keepingPlace(() => app.unfoldLevel()),
    close: () => app.keepingPlace(() => app.open.clear()),
    in: () => app.zoom(ZOOM.step),
    out: () => app.zoom(1 / ZOOM.step),
    fit: () => canvas.fit(),
    theme: () => {
      const { style } = document.documentElement;
      const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
      style.colorScheme = (style.colorScheme || preferred) === "dark" ? "light" : "dark";
    },
  };
  for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", action);
  const keys = new Map(Object.entries({ b: actions.before, a: actions.after, 0: actions.fit, "-": actions.out }));
  keys.set("+", actions.in).set("=", actions.in).set("Escape", () => app.dismiss()).set("Backspace", actions.back);
  keys.set("/", () => (byId("search").focus(), byId("search").select()));
  document.addEventListener("keydown", (event) => {
    const isTyping = event.target.matches("input[type=search], select");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !keys.has(event.key)) return;
    event.preventDefault();
    const hadFocus = canvas.svg.contains(document.activeElement);
    keys.get(event.key)();
    const next = app.selectedItem() ?? canvas.items[0];
    if (hadFocus && document.activeElement === document.body && next) canvas.focus(next);
  });

  const graphs = byId("graphs");
  const label = (graph) => (graph.name ? `${functionName(graph)}: ${graph.role}` : capital(graph.role));
  graphs.append(...GRAPHS.map((graph) => new Option(label(graph).slice(0, 140), graph.index)));
  graphs.hidden = GRAPHS.length < 2;
  graphs.addEventListener("change", () => app.enter(GRAPHS[graphs.value]));
  byId("constants").addEventListener("change", () => app.restage(app.stage));
  setUpSearch(byId("search"), byId("results"), app);
  byId("overview").append(...overview(app).filter(Boolean));
  app.view(GRAPHS[DATA.start]);
  // A notebook may give the frame its size only later.
  if (!canvas.svg.clientWidth) window.addEventListener("resize", () => canvas.begin(), { once: true });
}

start();
