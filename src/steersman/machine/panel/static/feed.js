// The connection to the run, which is tried again until the run has told how it ended.
const SILENCE = 4000, RETRY = 1000; // ms

function revive(_, value) {
  return value?.f8 === undefined ? value : [...new Float64Array(Uint8Array.from(atob(value.f8), (c) => c.charCodeAt(0)).buffer)];
}

export function follow({ onLayout, onFrame, onLost }) {
  let heard = new Date(), watch;

  function connect() {
    const socket = new WebSocket(new URL("feed", location.href).href.replace("http", "ws"));
    const drop = () => {
      clearTimeout(watch);
      socket.onmessage = socket.onclose = null;
      socket.close();
    };
    const lose = () => {
      drop();
      setTimeout(connect, RETRY);
      onLost(heard);
    };
    socket.onclose = lose;
    watch = setTimeout(lose, SILENCE); // a cut cable or a frozen process closes nothing
    socket.onmessage = ({ data }) => {
      const { layout, frame } = JSON.parse(data, revive);
      if (layout) onLayout(layout);
      else {
        heard = new Date();
        onFrame(frame);
      }
      if (frame?.ending) return drop();
      clearTimeout(watch);
      watch = setTimeout(lose, SILENCE);
      socket.send("");
    };
  }

  connect();
}
