// The orbit, the history and the many knobs, drawn by Plotly.
import { FEW, NEAR, knobsOf } from "./knobs.js";
import { $, count, exact, isStale, setting, signed, write } from "./text.js";

const BARS = 48; // devices, up to which each gets a bar of its own; more are drawn as one outline, which is far quicker
const REST = 10; // times as long as the last drawing took, since the guard may need this computer too
const LONGEST_REST = 1500; // ms
const PLANES = { x: "Horizontal", y: "Vertical", "": "Offset" };
const CLOCK = [[0, 6e4 - 1, "%H:%M:%S"], [6e4, 2e7, "%H:%M"], [2e7, 8e7, "%a %H:%M"], [8e7, null, "%e %b"]].map(
  ([from, to, value]) => ({ dtickrange: [from, to], value }), // by the ms between ticks
);
const reaches = {}; // the scale of each plane
let colors, rem, due = 0, deferred;

/** Plotly reads tags, entities and %{…} in its texts. */
const plain = (text) => text.replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);
const caption = (selector, ...parts) => write(selector, parts.filter(Boolean).join(" · "));
const faint = (color, share) => color.replace("rgb", "rgba").replace(")", `, ${share})`);
const peak = (values) => Math.max(0, ...values.map((value) => Math.abs(value) || 0));
const line = (color, width, more) => ({ mode: "lines", line: { color, width: width * rem, ...more }, hoverinfo: "skip" });
const dots = (color, size, symbol) => ({ mode: "markers", marker: { color, size: size * rem, symbol }, hoverinfo: "skip" });

function axis(more) {
  const { rule, soft } = colors;
  return { gridcolor: faint(rule, 0.6), zeroline: false, zerolinecolor: soft, fixedrange: true, exponentformat: "e", ticklabelstandoff: Math.round(0.3 * rem), ...more };
}

const titled = (text, more) => axis({ title: { text: plain(text), standoff: 0.6 * rem }, ...more });

/** Names as many devices as there is room for. */
function devices(node, names, more) {
  const room = (0.56 * Math.max(...names.map((name) => name.length)) + 1.5) * rem;
  const every = Math.ceil(names.length / Math.max(1, Math.floor((node.clientWidth - 6 * rem) / room)));
  const tickvals = [...names.keys()].filter((place) => place % every === every >> 1);
  const ticktext = tickvals.map((place) => plain(names[place]));
  return axis({ range: [-0.5, names.length - 0.5], tickvals, ticktext, tickangle: 0, showgrid: false, ...more });
}

function columns(y, color, hovertext) {
  const shape = y.length > BARS
    ? { ...line(color, 0.08, { shape: "hvh" }), y: y.map((each) => each || 0), fill: "tozeroy", fillcolor: faint(color, 0.55) }
    : { type: "bar", y, marker: { color, cornerradius: 0.2 * rem }, width: 0.5 };
  return { ...shape, hovertext, hoverinfo: "text" };
}

function draw(node, traces, layout) {
  const font = { family: getComputedStyle(node).fontFamily, size: 0.9 * rem, color: colors.soft };
  Plotly.react(node, traces, {
    width: node.clientWidth,
    height: node.clientHeight,
    margin: { l: 4.8 * rem, r: 0.4 * rem, t: 0.5 * rem, b: 1.8 * rem },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font,
    showlegend: false,
    dragmode: false,
    hovermode: "closest",
    hoverlabel: { bgcolor: colors.card, bordercolor: colors.soft, font: { ...font, color: colors.ink } },
    ...layout,
  }, { displayModeBar: false, showTips: false });
}

/** A scale that holds `size`. It changes only when that is too tight or far too loose. */
function reachOf(plane, size) {
  if (!(size <= reaches[plane] && size > reaches[plane] / 4)) {
    const decade = 10 ** Math.floor(Math.log10(size));
    reaches[plane] = decade * [1.2, 1.7, 2.4, 3.4, 4.6, 6.5, 9, 12].find((factor) => factor * decade >= 1.05 * size);
  }
  return reaches[plane];
}

function drawOrbit(node, { monitors, goal, aim }, { beam, masked, ending }) {
  const planes = Object.keys(PLANES).filter((plane) => monitors.planes.includes(plane));
  const out = new Set([...masked.map(([name]) => name), ...beam.distrusted]);
  const traces = [], layout = { shapes: [] }, gap = (2.8 * rem) / node.clientHeight;
  let hasGhost = false, hasBand = false;
  for (const [row, plane] of planes.entries()) {
    const pick = (values) => values.filter((_, place) => monitors.planes[place] === plane);
    const [names, reference, abort] = [monitors.names, monitors.reference, monitors.abort].map(pick);
    const [first, now] = beam.orbits.map((orbit) => pick(orbit).map((offset, place) => (out.has(names[place]) ? NaN : offset)));
    // The first orbit stays for comparison, until it would flatten the present one.
    const size = Math.max(peak(now), aim ? peak(abort) / 100 : 1.5 * goal), ghost = peak(first) < 8 * size;
    const reach = reachOf(plane, ghost ? Math.max(size, peak(first)) : size);
    const told = (name, place) => `${plain(name)}<br>${signed(now[place])} ${plain(monitors.unit)} from ${exact(reference[place])}`;
    const places = (test) => [...names.keys()].filter(test);
    const [gone, past] = [places((place) => out.has(names[place])), places((place) => Math.abs(now[place]) > abort[place])];
    const own = [
      ghost && (names.length > BARS
        ? { ...line(faint(colors.soft, 0.5), 0.07), y: first }
        : { type: "bar", y: first, width: 0.5, marker: { color: faint(colors.soft, 0.2), cornerradius: 0.2 * rem }, hoverinfo: "skip" }),
      columns(now, colors[plane || "x"], names.map(told)),
      gone.length && { ...dots(colors.warn, 0.8, "x"), x: gone, y: gone.map(() => 0), hoverinfo: "text", hovertext: gone.map((place) => `${plain(names[place])}<br>left out`) },
      past.length && { ...dots(colors.bad, 0.7), x: past, y: past.map((place) => now[place]) },
    ];
    const id = row ? row + 1 : "", height = (1 + gap) / planes.length;
    traces.push(...own.filter(Boolean).map((trace) => ({ ...trace, xaxis: `x${id}`, yaxis: `y${id}` })));
    const domain = [Math.max(0, 1 - (row + 1) * height + gap), 1 - row * height];
    layout[`xaxis${id}`] = devices(node, names, { anchor: `y${id}` });
    layout[`yaxis${id}`] = titled(`${PLANES[plane]}, ${monitors.unit}`, { domain, range: [-reach, reach], zeroline: true, nticks: 6 });
    const band = { type: "rect", layer: "below", line: { width: 0 }, fillcolor: faint(colors.good, 0.14) };
    if (!aim) layout.shapes.push({ ...band, xref: "paper", x0: 0, x1: 1, yref: `y${id}`, y0: -goal, y1: goal });
    hasGhost ||= ghost;
    hasBand ||= !aim && goal > reach / 50;
  }
  const undone = ending?.state === "initial" ? ", before the knobs went back" : "";
  caption("#orbit-caption", `at shot ${count(beam.orbit_shot)}${undone}`, hasGhost && "grey: at the start", hasBand && "green: ± the goal");
  draw(node, traces, { ...layout, barmode: "overlay" });
}

function band(x, low, high, color, more) {
  const known = (values) => values.filter((_, place) => Number.isFinite(low[place]));
  const edge = { ...line(color, 0), x: known(x), ...more };
  return [{ ...edge, y: known(low) }, { ...edge, y: known(high), fill: "tonexty", fillcolor: faint(color, 0.22) }];
}

/** A logarithmic axis with a few plain ticks. Plotly's own crowd each other. */
function logScale(values) {
  const decades = values.map(Math.log10).filter(Number.isFinite);
  const range = [Math.min(...decades) - 0.15, Math.max(...decades) + 0.15], height = range[1] - range[0];
  const tickvals = [], factors = height < 1.7 ? [1, 2, 5] : height < 3 ? [1, 3] : [1];
  for (let decade = Math.floor(range[0]); decade < range[1]; decade += Math.ceil(height / 6)) {
    tickvals.push(...factors.map((factor) => factor * 10 ** decade));
  }
  return { type: "log", range, tickvals, ticktext: tickvals.map(exact) };
}

function drawHistory(node, { aim, goal, unit }, { beam: { recent, whole } }) {
  const { shot, value, low, high, broken } = recent, color = colors.busy;
  const pick = (test, y) => ({ x: shot.filter((_, place) => test(place)), y: y.filter((_, place) => test(place)) });
  const hovertemplate = `shot %{x}<br>%{y:.4~g} ${plain(unit)}<extra></extra>`;
  const sparse = shot.length < 80;
  const readings = aim
    ? { ...dots(colors.ink, sparse ? 0.55 : 0.35), ...pick((place) => !broken[place], value) }
    : { ...line(color, sparse ? 0.16 : 0.11), ...(sparse && { mode: "lines+markers", marker: { size: 0.45 * rem } }), x: shot, y: value };
  const traces = [
    ...(aim ? band(shot, low, high, color) : []),
    ...(aim ? [{ ...line(color, 0.14), x: shot, y: low.map((each, place) => (each + high[place]) / 2), connectgaps: true }] : []),
    { ...readings, hoverinfo: "all", hovertemplate },
    ...(broken.includes(1) ? [{ ...dots(colors.bad, 0.75, "x"), ...pick((place) => broken[place], value), hoverinfo: "all", hovertemplate }] : []),
  ];
  const last = shot.at(-1), range = [shot[0] - 0.5, Math.max(last, 12) + 0.5];
  const scale = aim
    ? { autorangeoptions: { include: goal ?? undefined }, nticks: 8 }
    : logScale([goal, ...value, ...(whole ? [...whole.least, ...whole.most] : [])]);
  const nticks = Math.round(node.clientWidth / (whole ? 13 : 6) / rem), across = { nticks, showgrid: false, tickangle: 0 };
  const layout = {
    xaxis: axis({ ...across, range, domain: [whole ? 0.56 : 0, 1], tickformat: ",d" }),
    yaxis: titled(aim ? unit : `RMS, ${unit}`, { anchor: "free", ...scale }),
    shapes: [],
  };
  if (goal !== null) {
    const level = { type: "line", layer: "below", line: { color: colors.good, width: 0.1 * rem, dash: "dash" } };
    layout.shapes.push({ ...level, xref: "paper", x0: 0, x1: 1, y0: goal, y1: goal });
  }
  if (whole) {
    const x = whole.time.map((time) => new Date(1000 * time)), more = { xaxis: "x2" };
    traces.push(...band(x, whole.least, whole.most, color, more), { ...line(color, 0.11), x, y: whole.mean, ...more });
    layout.xaxis2 = axis({ ...across, domain: [0, 0.53], type: "date", tickformatstops: CLOCK });
  }
  caption(
    "#history-caption",
    whole ? `the whole run, and the last ${shot.length} shots` : "by shot",
    aim && "band: expected, ± 2σ",
    broken.includes(1) && "✕ broke a constraint",
    goal !== null && "dashed: the goal",
  );
  draw(node, traces, layout);
}

function drawSpread(node, layout, frame) {
  const knobs = knobsOf(layout, frame), near = [...knobs.keys()].filter((place) => knobs[place].room < NEAR);
  const told = ({ name, now, step, unit, low, high }) => `${plain(name)}<br>${setting(now, step)} ${plain(unit)}<br>limits ${exact(low)} and ${exact(high)}`;
  const traces = [
    columns(knobs.map((knob) => knob.is - 0.5), colors.busy, knobs.map(told)),
    near.length && { ...dots(colors.warn, 0.6), x: near, y: near.map((place) => knobs[place].is - 0.5) },
    frame.question && { ...dots(colors.ask, 0.3), y: knobs.map((knob) => knob.next - 0.5) },
  ];
  draw(node, traces.filter(Boolean), {
    margin: { l: 3 * rem, r: 0.4 * rem, t: 0.5 * rem, b: 1.8 * rem },
    xaxis: devices(node, layout.knobs.names),
    yaxis: axis({ range: [-0.55, 0.55], tickvals: [-0.5, 0.5], ticktext: ["low", "high"], gridcolor: colors.soft, zeroline: true, zerolinecolor: colors.rule }),
  });
}

function readTheme() {
  const probe = $("#tiles"), style = getComputedStyle(probe);
  const resolve = (name) => ((probe.style.caretColor = `var(--${name})`), style.caretColor); // light-dark() as rgb()
  colors = Object.fromEntries("card ink soft rule x y busy good warn bad ask".split(" ").map((name) => [name, resolve(name)]));
  rem = parseFloat(getComputedStyle(document.documentElement).fontSize);
}

function drawCharts(layout, frame) {
  const { beam, question, ending, masked } = frame, start = performance.now();
  $("#orbit-card").hidden = !layout.monitors.names.length;
  $("#spread-card").hidden = layout.knobs.names.length <= FEW;
  $(".beam").classList.toggle("objective", Boolean(layout.aim));
  write("#history-title", layout.aim?.label ?? "History");
  if (!beam || document.hidden) return;
  const looks = [innerWidth, innerHeight, matchMedia("(prefers-color-scheme: dark)").matches];
  if (isStale($("html"), looks)) readTheme();
  const charts = [
    [$("#orbit"), drawOrbit, [beam.orbit_shot, masked, ending]],
    [$("#history"), drawHistory, beam.recent.shot.at(-1)],
    [$("#spread"), drawSpread, [beam.settings, question, ending]],
  ];
  for (const [node, chart, inputs] of charts) {
    if (node.clientWidth && isStale(node, looks, node.clientWidth, node.clientHeight, inputs)) chart(node, layout, frame);
  }
  due = performance.now() + Math.min(LONGEST_REST, REST * (performance.now() - start));
}

/** In a task of their own, so that neither their time nor their failure keeps the buttons from working. */
export function scheduleCharts(layout, frame) {
  clearTimeout(deferred);
  deferred = setTimeout(drawCharts, frame.question ? 0 : due - performance.now(), layout, frame);
}
