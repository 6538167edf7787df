// Where each knob stands, for the list and the chart alike.
export const FEW = 12; // knobs that are all listed, and need no chart
export const NEAR = 0.05; // of its range, from a limit

export function knobsOf({ knobs }, { beam, question, ending }) {
  const [first, latest] = beam?.settings ?? [[], []];
  const present = ending?.state === "initial" ? first : latest; // a restore takes no shot
  const changes = new Map(Object.entries(question?.changes ?? {}));
  return knobs.names.map((name, place) => {
    const [low, high, step, unit] = [knobs.low, knobs.high, knobs.max_step, knobs.units].map((each) => each[place]);
    const [now, proposed] = changes.get(name) ?? [present[place]];
    const [was, is, next] = [first[place], now, proposed].map((value) => (value - low) / (high - low));
    return { name, low, high, step, unit, now, proposed, was, is, next, room: Math.min(is, 1 - is) };
  });
}
