// Keeps the page fresh without a reload, which would lose a half-typed search.
const SECONDS = 30;

// All but the form is replaced, so that it keeps its text, its focus and its cursor.
function update(old, fresh) {
  const withForm = parent => [...parent.children].find(child => child.matches("form") || child.querySelector("form"));
  const kept = withForm(old), twin = withForm(fresh), nodes = [...fresh.childNodes];
  if (!kept || !twin) return old.replaceChildren(...nodes);
  for (const node of [...old.childNodes]) if (node !== kept) node.remove();
  kept.before(...nodes.slice(0, nodes.indexOf(twin)));
  kept.after(...nodes.slice(nodes.indexOf(twin) + 1));
  if (!kept.matches("form")) update(kept, twin);
}

async function refresh() {
  try {
    const response = await fetch(location.href, {signal: AbortSignal.timeout(1000 * SECONDS)});
    if (!response.ok) throw new Error(response.statusText);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    document.title = fresh.title;
    update(document.body, fresh.body);
  } catch {
    document.getElementById("stale").hidden = false;
  }
}

setInterval(refresh, 1000 * SECONDS);
// A browser loads nothing for a link or a search that leads to the page that it has, or for a step back.
addEventListener("submit", event => {
  if (location.search === `?${new URLSearchParams(new FormData(event.target))}`) refresh();
});
addEventListener("click", event => {
  const link = event.target.closest("a");
  if (link?.hash && link.search === location.search) refresh();
});
addEventListener("pageshow", event => event.persisted && refresh());
