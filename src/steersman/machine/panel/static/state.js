// The banner: what the run is doing, or why it has stopped.
import { $, clock, write } from "./text.js";

const PHASES = {
  starting: ["Starting", "idle", "Nothing has been measured yet."],
  running: ["Running", "busy", ""],
  holding: ["Holding", "good", "Inside the dead band, so nothing moves."],
  waiting: ["Waiting for beam", "warn", "Nothing is written until it is back."],
  pausing: ["Pausing", "warn", "The step under way is being finished. Leave the knobs alone until then."],
  paused: ["Paused", "warn", "No shot is taken and nothing is written."],
  stopping: ["Stopping", "warn", "The knobs may still move."],
  ended: ["Ended", "idle", ""],
};

function ended({ state, reached, reason, outcome }) {
  const [title, tone] = {
    best: reached ? ["Ended at the goal", "good"] : ["Ended, settings kept", "idle"],
    initial: ["Stopped and restored", "warn"],
    untouched: reached ? ["Ended at the goal", "good"] : ["Ended, nothing written", "warn"],
    unrestored: ["Stopped, NOT restored", "bad"],
    lost: ["Lost the run", "bad"],
  }[state];
  return [title, tone, `${reason} ${outcome}`];
}

function told(frame, lostAt) {
  if (lostAt) {
    const advice = "What you see is old, and the buttons cannot reach it. It may still be moving knobs: look at its terminal.";
    return ["Lost the run", "bad", `No word since ${clock(lostAt)}. ${advice}`];
  }
  if (!frame) return ["Connecting", "idle", ""];
  if (frame.ending) return ended(frame.ending);
  if (frame.question) return ["Waiting for your answer", "ask", frame.note || "Nothing is written until you give it."];
  const [title, tone, meaning] = PHASES[frame.phase];
  return [title, tone, frame.note.replace(`${title}. `, "") || meaning];
}

export function showState(layout, frame, lostAt) {
  const [title, tone, note] = told(frame, lostAt);
  const job = layout && (layout.budget ? (layout.aim ? "tuning" : "orbit correction") : "feedback");
  write("#name", layout ? `${layout.name} · ${job}` : "steersman");
  write("#phase", title);
  write("#note", note);
  write("title", `${title} · ${layout?.name ?? "steersman"}`);
  $("header").className = tone;
  document.body.className = lostAt ? "lost" : (frame?.ending?.state ?? "");
}
