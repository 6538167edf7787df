// Puts the page together.
import { showButtons } from "./buttons.js";
import { showKnobs, showLimits, showNotes, showTiles } from "./cards.js";
import { scheduleCharts } from "./charts.js";
import { follow } from "./feed.js";
import { showState } from "./state.js";
import { $ } from "./text.js";

let layout, frame, lostAt;

function show() {
  showState(layout, frame, lostAt);
  if (frame && !lostAt) {
    $("main").hidden = false;
    for (const part of [showTiles, showKnobs, showLimits, showNotes, scheduleCharts]) part(layout, frame);
  }
  showButtons(lostAt ? null : frame);
}

follow({
  onLayout: (given) => (layout = given),
  onFrame(given) {
    [frame, lostAt] = [given, null];
    show();
  },
  onLost(when) {
    lostAt = when;
    show();
  },
});
addEventListener("resize", show);
document.addEventListener("visibilitychange", show);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", show);
