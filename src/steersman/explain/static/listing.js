// Lights a symbol in maths and code, moves through rows and symbols by the arrow keys, and keeps switches in the address.
const listing = document.querySelector(".listing");
const caption = listing.querySelector(".caption");
const visible = (parent, selector) => [...parent.querySelectorAll(selector)].filter((each) => each.checkVisibility());
let lit;

function light(target) {
  const source = target?.closest("[data-symbol], [data-meaning]");
  const label = source?.dataset.symbol ?? source?.dataset.meaning;
  if (label === lit) return;
  lit = label;
  const meaning = listing.querySelector(`[data-meaning="${label}"]`);
  caption.replaceChildren(...(meaning?.cloneNode(true).children ?? []));
  for (const each of listing.querySelectorAll("[data-symbol]")) each.classList.toggle("lit", each.dataset.symbol === label);
}

function move(event) {
  const row = event.target.closest(".row");
  const step = { ArrowUp: -1, ArrowDown: 1, ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!row || !step || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const vertical = event.key === "ArrowUp" || event.key === "ArrowDown";
  const stops = vertical ? visible(listing, "a.number") : visible(row, "a.number, .step [data-symbol]");
  const at = stops.indexOf(vertical ? row.querySelector(".number") : event.target);
  const next = stops[Math.max(at, 0) + step];
  if (!next) return;
  event.preventDefault();
  next.focus({ preventScroll: true });
  next.closest(".row").scrollIntoView({ block: "nearest" });
}

// A row's link is a bare fragment, so it carries whatever the query holds.
function remember() {
  const address = new URL(location);
  for (const radio of listing.querySelectorAll(".switches [type=radio]:checked")) {
    if (radio.defaultChecked) address.searchParams.delete(radio.name);
    else address.searchParams.set(radio.name, radio.id);
  }
  history.replaceState(null, "", address);
  for (const link of listing.querySelectorAll("a.aside")) link.search = address.search;
}

function recall() {
  const query = new URLSearchParams(location.search);
  for (const radio of listing.querySelectorAll(".switches [type=radio]")) {
    if (radio.defaultChecked || query.get(radio.name) === radio.id) radio.checked = true; // the default comes first
  }
  remember();
  // Closing this row when the next link is followed would shift the page.
  const row = [...listing.querySelectorAll(".row[id]")].find((each) => `#${each.id}` === location.hash);
  row?.querySelector(".reveal")?.setAttribute("open", "");
}

recall();
addEventListener("popstate", recall);
listing.querySelector(".switches").addEventListener("change", remember);
listing.addEventListener("pointerover", (event) => light(event.target));
listing.addEventListener("mouseleave", () => light(null));
listing.addEventListener("focusin", (event) => light(event.target));
listing.addEventListener("focusout", () => light(null));
listing.addEventListener("keydown", move);
listing.querySelector(".hint").hidden = false;
