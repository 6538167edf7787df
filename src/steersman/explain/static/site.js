// The search, and the menus of every page. Without this file the pages still read and link.
{
  const form = document.querySelector(".search");
  const field = form.querySelector("input");
  const results = form.querySelector(".results");
  const menu = document.querySelector(".menu");
  const SHOWN = 20;
  const FILLERS = new Set(["a", "an", "the", "of", "to", "how", "do", "i"]);
  let index;

  // Lower-case words without a plural's s, each between spaces, so that `includes` finds a word or the start of one.
  const words = (text) => (text.toLowerCase().match(/[\p{L}\p{N}_]+/gu) ?? [])
    .filter((word) => !FILLERS.has(word)).map((word) => word.replace(/(?<=..[^s])s$/, ""));
  const spaced = (text) => ` ${words(text).join(" ")} `;
  // `max_step` is also found as `max` and `step`, and `resuming` as `resume`.
  const searchable = (text) => {
    const forms = (text.match(/\b\w+(_\w+|ing)\b/g) ?? []).map((word) => word.replaceAll("_", " ").replace(/ing$/, "e"));
    return spaced([text, ...forms].join(" "));
  };
  const count = (text, part) => text.split(part).length - 1;

  function element(tag, ...children) {
    const made = document.createElement(tag);
    made.append(...children); // strings stay text
    return made;
  }

  // The index is large, so it is loaded at the first use.
  function load() {
    return (index ??= new Promise((onload, onerror) => {
      document.head.append(Object.assign(element("script"), { src: "search-index.js", onload, onerror }));
    }).then(() => window.searchIndex.map(([address, title, where, names, text, weight]) => ({
      address, title, where, names, text, weight,
      keys: names.map(spaced), head: searchable(names.length ? title : ""), place: searchable(where), body: searchable(text),
    }))));
  }

  // Every word must occur. A place that bears the very name comes first; then a word counts most in a title,
  // more if it is whole or rare, and more in a short text than in a long one.
  function rank(records, query) {
    const terms = words(query), phrase = spaced(query);
    const has = (record, term) => [record.head, record.place, record.body, ...record.keys].some((text) => text.includes(` ${term}`));
    const rarity = terms.map((term) => Math.log(1 + records.length / (1 + records.filter((record) => has(record, term)).length)));
    const total = rarity.reduce((sum, each) => sum + each, 0);
    function score({ names, keys, head, place, body, weight }) {
      if (keys.includes(phrase)) return 100 + weight + 1.5 * names.includes(query);
      const matches = terms.map((term, at) => {
        const hits = (text) => count(text, ` ${term} `) + count(text, ` ${term}`);
        const density = hits(body) / (hits(body) + 2 + body.length / 500);
        return rarity[at] * (5 * Math.min(hits(head), 2) + Math.min(hits(place), 2) + 8 * density);
      });
      const together = terms.length > 1 ? 8 * head.includes(phrase.trimEnd()) + 4 * body.includes(phrase.trimEnd()) : 0;
      return matches.reduce((sum, each) => sum + each, 0) / total + together + weight / 2;
    }
    const found = records.filter((record) => terms.length && terms.every((term) => has(record, term)));
    return found.map((record) => [score(record), record]).sort(([a], [b]) => b - a).map(([, record]) => record);
  }

  function result({ address, title, where, text }, query) {
    const at = [query.toLowerCase(), ...words(query)].map((part) => text.toLowerCase().indexOf(part)).find((each) => each >= 0) ?? 0;
    const start = at < 80 ? 0 : text.lastIndexOf(" ", at - 40) + 1;
    const excerpt = (start ? "…" : "") + text.slice(start, start + 140) + (text.length > start + 140 ? "…" : "");
    const link = element("a", element("b", title), " ", element("small", where), element("span", excerpt));
    return element("li", Object.assign(link, { href: address }));
  }

  async function search() {
    const records = await load().catch(() => null);
    const query = field.value.trim(), found = rank(records ?? [], query);
    const tally = found.length > SHOWN ? `The first ${SHOWN} of ${found.length}` : found.length || "Nothing";
    results.querySelector("p").textContent = records ? `${tally} found for “${query}”` : "Cannot load search-index.js. Reload the page.";
    results.querySelector("ol").replaceChildren(...found.slice(0, SHOWN).map((record) => result(record, query)));
    results.hidden = !query || !form.contains(document.activeElement);
    results.scrollTop = 0;
  }

  form.hidden = false;
  field.addEventListener("focus", (event) => form.contains(event.relatedTarget) || search());
  field.addEventListener("input", search);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    await search();
    results.querySelector("a")?.click();
  });
  form.addEventListener("keydown", (event) => {
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    results.hidden = !field.value.trim();
    const stops = [field, ...results.querySelectorAll("a")];
    stops[stops.indexOf(event.target) + step]?.focus();
  });
  // A result on this very page loads nothing, so the list must get out of the way itself.
  results.addEventListener("click", (event) => event.target.closest("a") && (results.hidden = true));

  // On a phone, the lists at the top of a document start folded.
  const side = document.querySelector(".document > nav");
  const fold = element("button", side?.getAttribute("aria-label") ?? "");
  const unfold = (open) => fold.setAttribute("aria-expanded", open);
  const unfolded = () => fold.getAttribute("aria-expanded") === "true";
  fold.className = "fold";
  unfold(false);
  fold.addEventListener("click", () => unfold(!unfolded()));
  side?.before(fold);
  for (const link of side?.querySelectorAll(".minor") ?? []) link.classList.toggle("member", link.text.includes("."));
  if (fold.offsetParent) document.querySelector(".contents")?.removeAttribute("open");

  for (const kind of ["click", "focusin"]) {
    document.addEventListener(kind, ({ target }) => {
      if (!menu.contains(target)) menu.open = false;
      if (!form.contains(target)) results.hidden = true;
    });
  }
  document.addEventListener("keydown", (event) => {
    if (event.key === "/" && event.target !== field && !event.ctrlKey && !event.metaKey && !event.altKey) {
      event.preventDefault();
      field.select();
      field.focus();
    } else if (event.key !== "Escape") {
      return;
    } else if (!results.hidden) {
      event.preventDefault(); // keeps the query, which a second Escape clears
      field.focus();
      results.hidden = true;
    } else if (menu.open) {
      menu.open = false;
      menu.querySelector("summary").focus();
    } else if (unfolded()) {
      unfold(false);
      fold.focus();
    }
  });
}
