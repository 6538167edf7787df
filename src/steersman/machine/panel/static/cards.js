// The parts of the page that are text and bars.
import { FEW, NEAR, knobsOf } from "./knobs.js";
import { $, clock, count, duration, element, exact, isStale, number, setting, signed, write } from "./text.js";

const TIGHT = 0.2; // a margin under this is a warning
const IN_SIGHT = 6; // limits
const KINDS = { constraint: "", loss: "loss", abort: "abort", charge: "charge" };

const span = (className, ...children) => element("span", { className }, ...children);
const named = (name, ...more) => element("span", { className: "name", title: name }, name, ...more);

function fill(selector, items, make) {
  if (isStale($(selector), items)) $(selector).replaceChildren(...items.map(make));
}

/** A part of a track, from one share of its length to another. */
function mark(className, from, to = from) {
  const [left, right] = [Math.min(from, to), Math.max(from, to)].map((share) => 100 * Math.min(1, Math.max(0, share)));
  const made = span(className);
  made.hidden = Number.isNaN(left);
  Object.assign(made.style, { left: `${left}%`, right: `${100 - right}%` });
  return made;
}

function orbitTiles({ unit, goal, monitors }, { beam }) {
  const [first, rms] = beam?.values ?? [], offsets = beam?.orbits[1] ?? [];
  const sizes = offsets.map((offset) => Math.abs(offset) || 0), worst = sizes.indexOf(Math.max(...sizes));
  return [
    ["RMS offset", number(rms), unit, `goal ${exact(goal)} ${unit}`, rms < goal ? "good" : ""],
    ["Largest offset", signed(offsets[worst]), unit, sizes[worst] ? `at ${monitors.names[worst]}` : ""],
    ["RMS at the start", number(first), unit, rms < first / 1.1 ? `${number(first / rms, 2)} times as much` : ""],
  ];
}

function objectiveTiles({ unit, goal, aim }, { beam, ending }) {
  const [first, latest] = beam?.values ?? [], [low, high] = beam?.expected ?? [];
  const [before, after, error] = ending?.gain ?? [first, latest];
  const wish = goal === null ? `to be ${aim.sign > 0 ? "raised" : "lowered"}` : `goal ${exact(goal)} ${unit}`;
  const expected = Number.isFinite(low) ? `± ${number((high - low) / 2, 2)} ${unit}, at these settings` : "no model yet";
  return [
    [aim.label, number(after), unit, wish, goal !== null && aim.sign * (after - goal) >= 0 ? "good" : ""],
    ending?.gain
      ? ["Change", signed(after - before), unit, `± ${number(error, 2)} ${unit}, two standard errors`]
      : ["Expected", number((low + high) / 2), unit, expected],
    ["At the start", number(before), unit, ""],
  ];
}

export function showTiles(layout, frame) {
  const { beam, age, ending } = frame;
  const when = !beam ? "none yet" : ending ? "in all" : age < 3 ? "latest: just now" : `latest: ${duration(age)} ago`;
  const shots = ["Shots", count(beam?.shot ?? 0), layout.budget ? `of ${count(layout.budget)}` : "", when];
  fill("#tiles", [...(layout.aim ? objectiveTiles : orbitTiles)(layout, frame), shots], ([title, value, unit, note, tone]) =>
    element("section", { className: tone ?? "" }, element("h2", { title }, title), span("figure", value, " ", span("unit", unit)), span("soft", note)),
  );
}

export function showKnobs(layout, frame) {
  const all = knobsOf(layout, frame), asks = all.some((knob) => knob.proposed !== undefined);
  const size = (knob) => Math.abs(knob.proposed - knob.now) / knob.step || 0;
  const moved = frame.ending?.state === "initial" ? "as restored" : `at shot ${count(frame.beam?.shot ?? 0)}`;
  let listed = all, caption = asks ? "now and as proposed" : moved;
  if (all.length > FEW && asks) {
    listed = all.toSorted((a, b) => size(b) - size(a));
    caption = `all ${all.length}, the largest change first`;
  } else if (all.length > FEW) {
    const nearest = new Set(all.toSorted((a, b) => a.room - b.room).slice(0, FEW - 2));
    listed = all.filter((knob) => nearest.has(knob)); // in their own order, or they would swap places at each shot
    caption = `the ${listed.length} of ${all.length} nearest a limit, ${moved}`;
  }
  const [unit] = layout.knobs.units.toSorted((a, b) => (a === "Hz") - (b === "Hz"));
  write("#knobs-caption", `${caption}, in ${unit}`);
  $("#knobs").classList.toggle("proposed", asks);
  fill("#knobs", listed, (knob) => {
    const track = span("track", mark("way", knob.was, knob.is), mark("next", knob.next), mark("needle", knob.is));
    const told = (value) => setting(value, knob.step), own = knob.unit === unit ? "" : ` ${knob.unit}`;
    const cells = asks
      ? [track, span("soft value", `${told(knob.now)} →`), span("value", told(knob.proposed) + own), span("value change", signed(knob.proposed - knob.now))]
      : [span("soft value end", exact(knob.low)), track, span("soft end", exact(knob.high)), span("value", told(knob.now) + own)];
    const title = `From ${exact(knob.low)} to ${exact(knob.high)} ${knob.unit}`;
    return element("div", { className: knob.room < NEAR ? "warn" : "busy", title }, named(knob.name), ...cells);
  });
}

export function showLimits(_, { beam }) {
  const limits = [...(beam?.limits ?? [])], marginOf = ({ numbers }) => numbers[2] || 0;
  if (limits.length > IN_SIGHT) limits.sort((a, b) => marginOf(a) - marginOf(b)); // nobody scrolls on a wall
  $("#limits-card").hidden = !limits.length;
  fill("#limits", limits, ({ kind, name, side, numbers: [value, limit, margin] }) =>
    element(
      "div",
      { className: margin < 0 ? "bad" : margin < TIGHT ? "warn" : "good" },
      named(name, " ", span("soft end", KINDS[kind])),
      span("value", number(value, 4)),
      span("soft end", `${side > 0 ? "max" : "min"} ${exact(limit)}`),
      span("track", mark("room", 0, margin < 0 ? 1 : margin)),
      span("value share", margin < 0 ? "past" : Number.isNaN(margin) ? "–" : `${Math.floor(100 * Math.min(1, margin))}%`),
    ),
  );
}

export function showNotes({ absent }, { masked, beam, events, ending }) {
  const devices = [
    ...masked.map(([name, reason]) => ["warn", name, `Masked: ${reason}.`]),
    ...(beam?.distrusted ?? []).map((name) => ["warn", name, "Left out: the agent distrusts it."]),
    ...absent.map((name) => ["idle", name, "Masked in the machine file."]),
  ];
  const findings = (ending?.findings ?? []).map((finding) => ["busy", "Found", finding]);
  const notes = [...findings, ...devices, ...events.map(([time, text]) => ["idle", clock(new Date(1000 * time)), text])];
  write("#notes-caption", devices.length ? `${devices.length} left out` : "");
  fill("#notes", notes.length ? notes : [["good", "All well", "No device is masked, and no shot was bad."]], ([tone, name, text]) =>
    element("div", { className: tone }, element("span", { className: "tag", title: name }, name), span("", text)),
  );
}
