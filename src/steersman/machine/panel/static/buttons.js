// All that the page can do to the run.
import { $, element, isStale, write } from "./text.js";

const ARMING = 600; // ms that a question is on screen before it can be answered, so a double click answers only one
const PATIENCE = 5000; // ms
const AT_WORK = ["starting", "running", "holding", "waiting"], AT_REST = ["pausing", "paused"];
const PHASES = {
  pause: AT_WORK,
  resume: AT_REST,
  keep: [...AT_WORK, ...AT_REST],
  restore: [...AT_WORK, ...AT_REST, "stopping"],
};
let fading;

function say(refusal) {
  write("#refusal", refusal);
  clearTimeout(fading);
  fading = setTimeout(write, 8000, "#refusal", "");
}

/** Whether the run has heard it. */
async function press(path) {
  try {
    say(await (await fetch(path, { method: "POST", signal: AbortSignal.timeout(PATIENCE) })).text());
    return true;
  } catch {
    say("The run did not answer, so it may not have got that. Look at its terminal.");
    return false;
  }
}

/** Each question gets buttons of its own, so a press that began on one question cannot end on the next. */
function showQuestion(question) {
  if (!isStale($("#question"), question?.number)) return;
  const isStep = !question || Object.keys(question.changes).length > 0;
  const labels = isStep ? { confirm: "Confirm", decline: "Decline and end" } : { confirm: "Yes", decline: "No" };
  const buttons = Object.entries(labels).map(([id, label]) => element("button", { id, disabled: true }, label));
  const enable = (on) => buttons.forEach((button) => (button.disabled = !on));
  $("#answers").replaceChildren(...buttons);
  $("#knobs-card").classList.toggle("asking", Boolean(question));
  write("#asked", question?.title ?? "No step can be confirmed now.");
  if (!question) return;
  $("#question").hidden = false; // for good, so that nothing jumps between questions
  $("#knobs").scrollTop = 0; // where the largest changes are
  requestAnimationFrame(() => setTimeout(enable, ARMING, true));
  for (const button of buttons) {
    button.onclick = () => {
      enable(false);
      press(`${button.id}/${question.number}`).then((heard) => enable(!heard));
    };
  }
}

export function showButtons(frame) {
  const live = frame?.ending ? null : frame;
  for (const [id, phases] of Object.entries(PHASES)) $(`#${id}`).disabled = !phases.includes(live?.phase);
  showQuestion(live?.question);
}

for (const id of Object.keys(PHASES)) $(`#${id}`).onclick = () => press(id);
