"""The live page in real Chromium, on real runs. All servers are the tests' own, in a namespace with only loopback."""

import contextlib
import functools
import http.client
import http.server
import itertools
import re
import shutil
import socket
import socketserver
import threading
import time
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
import tomli_w
from machine.loopback import confined

from steersman.errors import UsageError
from steersman.machine import MachineEnv, MachineError, Stopped
from steersman.machine.controls import Controls
from steersman.machine.panel import Panel
from steersman.machine.panel.scene import Scene

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:(Outside the main thread|The monitor)")]

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PATIENCE = 60  # seconds; only a failing test waits for so long
BUTTONS = ("pause", "resume", "keep", "restore")
UPGRADE = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
UPGRADE["Sec-WebSocket-Key"] = "AAAAAAAAAAAAAAAAAAAAAA=="


class Bench:
    """The monitors take turns among the knobs, and each reads its knob's setting plus 1, with a little noise."""

    def __init__(self, knobs=("K1", "K2"), monitors=("M1", "M2"), unit="mm"):
        self.settings, self.monitors, self.writes, self.forced = dict.fromkeys(knobs, 0.0), monitors, [], {}
        self.rng = np.random.default_rng(0)
        limits = {"low": -2, "high": 2, "step": 0.1, "tolerance": 1e-9}
        self.file = {
            "knobs": {"names": knobs, "unit": unit, "readback": "{name}", **limits},
            "readings": {"names": monitors, "unit": unit, "reference": 0, "goal": 1e-9, "abort": 20, "maskable": 0.5},
            "shots": {"budget": 100_000, "horizon": 100_000, "settle": 0, "timeout": 0.1},
        }

    def get(self, channels):
        orbit = np.resize([*self.settings.values()], len(self.monitors)) + self.rng.normal(1, 1e-5, len(self.monitors))
        values = self.settings | dict(zip(self.monitors, orbit.tolist(), strict=True)) | self.forced
        return {channel: values[channel] for channel in channels}

    def set(self, values):
        self.settings |= values
        self.writes.append([*self.settings.values()])


class Run:
    """Turns all knobs down by a twentieth of what is left, or by `action`, in a thread of its own."""

    def __init__(self, folder, bench, asks, steps, action):
        (file := folder / "bench.toml").write_text(tomli_w.dumps(bench.file))
        self.bench, self.controls, self._steps, self._action = bench, (controls := Controls()), steps, action
        confirm = controls.ask if asks else None
        self.env = MachineEnv(file, out=folder / "run", write=True, confirm=confirm, controls=controls, machine=bench)
        self.panel, self.thread = Panel(self.env), threading.Thread(target=self._work, daemon=True)
        self.may_go_on, self.is_held = threading.Event(), threading.Event()

    def _work(self):
        with contextlib.suppress(MachineError), self.env, contextlib.suppress(Stopped):
            self.env.reset()
            for step in itertools.count():
                if step == self._steps:
                    self.is_held.set()
                    self.may_go_on.wait()
                left = np.array([*self.bench.settings.values()]) + 1
                if any(self.env.step(-left / 2 if self._action is None else self._action)[2:4]):
                    self.env.reset()
                time.sleep(0.05 * (step >= self._steps))

    def end(self):
        self.controls.stop(keep=False)
        self.may_go_on.set()
        self.thread.join(PATIENCE)

    def question(self, after=0):
        until(lambda: (question := self.controls.status.question) and question.number > after)
        return self.controls.status.question


class Tunnel(socketserver.BaseRequestHandler):
    """Stands in for `ssh -L` to another port. While its server is `stalled`, it passes nothing and closes nothing."""

    def handle(self):
        with contextlib.suppress(OSError), socket.create_connection(self.server.far) as far:
            threading.Thread(target=self.pass_on, args=(far, self.request), daemon=True).start()
            self.pass_on(self.request, far)

    def pass_on(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                until(lambda: not self.server.stalled)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


class OtherSite(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<!doctype html><title>Another site</title><body>")


class Room:
    """Starts nothing until it is asked, since fixtures are made outside the namespace too."""

    def __init__(self, folder, browser, expect):
        self.folder, self.browser, self.expect = folder, browser, expect
        self.stack, self.panels, self.faults = contextlib.ExitStack(), contextlib.ExitStack(), []

    def start(self, bench=None, asks=False, steps=-1, action=None):
        """After so many `steps`, if given, the run is held until it `may_go_on`."""
        run = Run(self.folder, bench or Bench(), asks, steps, action)
        self.panels.enter_context(run.panel)
        run.thread.start()
        self.stack.callback(run.end)
        assert steps < 0 or run.is_held.wait(PATIENCE)
        return run

    def serve(self, handler, **attributes):
        server = self.stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
        vars(server).update(attributes)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self.stack.callback(server.shutdown)
        return server

    def blank_page(self, width=1400, height=800, **settings):
        page = self.stack.enter_context(
            self.browser().new_page(viewport={"width": width, "height": height}, **settings)
        )
        page.set_default_timeout(1000 * PATIENCE)
        return page

    def visit(self, address, **settings):
        """The test fails if the page's script does, or if it asks for anything outside its own address."""
        page, own = self.blank_page(**settings), address.removeprefix("http").rstrip("/")

        def check(request):
            if not re.sub("^(http|ws)", "", request.url).startswith(own):
                self.faults.append(request.url)

        def note(message):  # Plotly adds a style for its maps as it loads, which is refused and not missed
            if "Content Security Policy" in message.text and next(refusals):
                self.faults.append(message.text)

        def begin_anew(_):
            nonlocal refusals
            refusals = itertools.count()

        refusals = itertools.count()
        page.on("framenavigated", begin_anew)
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("console", note)
        page.on("request", check)
        page.on("websocket", check)
        page.goto(address)
        return page

    def shows(self, page, selector, text):
        self.expect(page.locator(selector)).to_contain_text(text, timeout=1000 * PATIENCE)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def enabled(page):
    return page.eval_on_selector_all("button:enabled", "buttons => buttons.map(button => button.id)")


def places(page, *buttons):
    return [page.locator(f"#{button}").bounding_box() for button in buttons]


def drawn(page, chart):
    """The values of each trace."""
    page.wait_for_selector(f"#{chart} .trace", state="attached")
    return page.evaluate(f"document.querySelector('#{chart}').data.map(trace => trace.y)")


def ask(address, method="GET", **headers):
    with contextlib.closing(http.client.HTTPConnection(urlsplit(address).netloc, timeout=PATIENCE)) as connection:
        connection.request(method, urlsplit(address).path, headers=headers)
        return connection.getresponse()


def origin_of(panel):
    return f"http://{urlsplit(panel.address).netloc}"


@pytest.fixture(scope="module")
def launch():
    with contextlib.ExitStack() as stack:

        @functools.cache
        def launch(playwright):
            driver = stack.enter_context(playwright.sync_playwright())
            return stack.enter_context(driver.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE))

        yield launch


@pytest.fixture
def room(tmp_path, launch, require, missing):
    *_, playwright = map(require, ("aiohttp", "plotly", "playwright.sync_api"))
    if shutil.which("chromium") is None:
        missing("chromium is not on the PATH; Debian's package of that name has it")
    room = Room(tmp_path, functools.partial(launch, playwright), playwright.expect)
    with room.panels, room.stack:
        yield room
    assert room.faults == []


@confined
def test_pause_resume_and_stop_and_keep_act_on_the_run_and_no_button_moves(room):
    run = room.start()
    page = room.visit(run.panel.address)
    room.shows(page, "#phase", "Running")
    before = places(page, *BUTTONS)
    page.click("#pause")
    room.shows(page, "#phase", "Paused")
    assert run.controls.status.phase == "paused" and enabled(page) == ["resume", "keep", "restore"]
    written, run.bench.settings["K1"] = len(run.bench.writes), -0.25
    page.click("#resume")
    room.shows(page, "#notes", "Changed by hand: K1")
    until(lambda: len(run.bench.writes) > written + 3)
    page.click("#keep")
    run.thread.join(PATIENCE)
    room.panels.close()  # at once, as a command does
    room.shows(page, "#phase", "Ended, settings kept")
    assert page.inner_text("#note") == f"{run.env.result.reason} {run.env.result.outcome}"
    assert run.env.result.state == "best" and run.bench.settings["K1"] < -0.3
    assert enabled(page) == [] and places(page, *BUTTONS) == before


@confined
def test_stop_and_restore_brings_the_first_settings_back_on_the_page_too(room):
    run = room.start(steps=1)
    page = room.visit(run.panel.address)
    room.shows(page, "#knobs", "−0.050")
    page.click("#restore")
    room.shows(page, "#phase", "Stopping")
    run.may_go_on.set()
    room.shows(page, "#phase", "Stopped and restored")
    assert run.bench.settings == {"K1": 0, "K2": 0}
    assert page.locator("#knobs > div > :last-child").all_inner_texts() == ["0.000", "0.000"]


@confined
def test_confirm_writes_the_step_on_screen_and_declining_ends_the_run(room):
    run = room.start(asks=True, action=[-0.5, -0.25])
    page = room.visit(run.panel.address)
    room.shows(page, "#knobs", re.compile(r"K1.*0\.000 →−0\.050.*K2.*0\.000 →−0\.025"))
    before = places(page, "confirm", "decline")
    assert run.bench.writes == []
    page.click("#confirm")
    room.shows(page, "#knobs", "−0.050 →−0.100")
    assert run.bench.writes == [[-0.05, -0.025]] and places(page, "confirm", "decline") == before
    page.click("#decline")
    run.thread.join(PATIENCE)
    room.shows(page, "#note", "declined")
    assert [-0.1, -0.05] not in run.bench.writes and enabled(page) == []


@confined
def test_a_press_that_was_meant_for_one_step_never_confirms_the_next(room):
    run = room.start(asks=True, action=[-0.5, -0.5])
    page, held = room.visit(run.panel.address), []

    def answer_elsewhere():
        number = run.question().number
        assert run.controls.answer(number, True)
        return run.question(after=number)

    # It is on its way while the question changes.
    page.route("**/confirm/*", lambda route: held.append(route), times=1)
    page.evaluate("AbortSignal.timeout = () => undefined")  # the hold may be long on a busy computer
    page.click("#confirm")
    until(lambda: page.evaluate("true") and held)
    second = answer_elsewhere()
    held[0].continue_()
    room.shows(page, "#refusal", "no longer open")
    assert run.question() == second

    # The question changes under a button that is held down.
    room.shows(page, "#knobs", "−0.050 →−0.100")
    page.hover("#confirm:enabled")
    page.mouse.down()
    page.evaluate("new MutationObserver(() => window.wasDead ??= answers.firstChild.disabled)"
                  ".observe(answers, { childList: true })")  # fmt: skip
    third, posts = answer_elsewhere(), []
    page.on("request", lambda request: posts.append(request.url))
    room.shows(page, "#knobs", "−0.100 →−0.150")
    page.wait_for_selector("#confirm:enabled")
    page.mouse.up()
    page.click("#decline")
    run.thread.join(PATIENCE)
    room.shows(page, "#note", "declined")
    assert posts == [f"{run.panel.address}decline/{third.number}"] and page.evaluate("wasDead")


@confined
def test_a_closing_question_takes_yes_or_no(room):
    run, answers = room.start(steps=0), []
    asking = threading.Thread(target=lambda: answers.append(run.controls.put("End at the best settings?", {})))
    asking.start()
    page = room.visit(run.panel.address)
    room.shows(page, "#asked", "End at the best settings?")
    page.click("text='Yes'")
    asking.join(PATIENCE)
    assert answers == [True]


@confined
def test_through_a_tunnel_the_page_says_when_it_has_lost_the_run_and_finds_it_again(room):
    run = room.start(asks=True)
    tunnel = room.serve(Tunnel, far=("127.0.0.1", urlsplit(run.panel.address).port), stalled=False)
    page = room.visit(f"http://localhost:{tunnel.server_port}{urlsplit(run.panel.address).path.rstrip('/')}")
    page.wait_for_selector("#confirm:enabled")
    tunnel.stalled = True
    room.shows(page, "#phase", "Lost the run")
    assert enabled(page) == [] and page.title().startswith("Lost the run")
    tunnel.stalled = False
    page.click("#confirm")
    until(lambda: run.bench.writes)
    room.panels.close()
    room.shows(page, "#note", "The panel was closed before the run had ended.")
    assert page.inner_text("#phase") == "Lost the run"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@confined
def test_a_failing_panel_and_a_stuck_page_end_no_run(room, monkeypatch):
    run = room.start()
    page = room.visit(run.panel.address)
    room.shows(page, "#phase", "Running")
    address = urlsplit(run.panel.address)
    stuck = room.stack.enter_context(contextlib.closing(http.client.HTTPConnection(address.netloc)))
    stuck.request("GET", f"{address.path}feed", headers=UPGRADE | {"Origin": origin_of(run.panel)})
    assert stuck.sock.recv(12) == b"HTTP/1.1 101"  # and it never reads again
    monkeypatch.setattr(Scene, "frame", lambda _: 1 / 0)
    room.shows(page, "#phase", "Lost the run")
    room.panels.close()
    written = len(run.bench.writes)
    until(lambda: len(run.bench.writes) > written + 3)
    until(lambda: "panel" not in [thread.name for thread in threading.enumerate()])
    assert run.env.result is None


@confined
def test_a_fault_is_told_with_its_reason_and_its_orbit(room):
    run = room.start(steps=2)
    run.bench.forced["M2"] = 23.0
    run.may_go_on.set()
    page = room.visit(run.panel.address)
    room.shows(page, "#note", re.compile("M2 is \\+23 mm off.*back at its initial settings"))
    room.shows(page, "#limits", re.compile("M2 abort.*23.00.*max 20.*past"))
    assert drawn(page, "orbit")[-1] == [23]


@confined
def test_a_wrong_token_or_host_can_neither_read_nor_press(room):
    run = room.start(steps=0)
    address, own = run.panel.address, origin_of(run.panel)
    wrong = address[:-2] + "01"[address[-2] == "0"] + "/"
    page = room.blank_page()
    assert page.goto(wrong).status == 403 and "token" in page.inner_text("body")
    assert page.evaluate("fetch('pause', { method: 'POST' }).then(answer => answer.status, () => 403)") == 403
    for root in (wrong, f"{own}/", f"{address[:-2]}/", f"{own}/%C3%A9/"):
        assert {ask(root + name).status for name in ("", "panel.js", "plotly.min.js")} == {403}
        assert ask(f"{root}feed", Origin=own, **UPGRADE).status == ask(f"{root}keep", "POST", Origin=own).status == 403
    for host in ("rebound.test", "localhost.rebound.test", "127.0.0.1.rebound.test"):
        headers = {"Host": f"{host}:{urlsplit(address).port}", "Origin": f"http://{host}:{urlsplit(address).port}"}
        assert ask(address, Host=headers["Host"]).status == ask(f"{address}keep", "POST", **headers).status == 403
    assert ask(f"{address}keep", "POST").status == ask(f"{address}keep", "POST", Origin="null").status == 403
    assert ask(f"{address}keep").status == ask(f"{address}..%2Fscene.py").status == 404
    assert run.controls.status.phase == "running"
    assert ask(address).getheader("Referrer-Policy") == "no-referrer"
    assert ask(f"{address}pause", "POST", Origin=own).status == 204 and run.controls.status.phase == "pausing"


@confined
def test_another_site_can_neither_read_nor_press_nor_frame_even_with_the_token(room):
    run, page, statuses = room.start(asks=True), room.blank_page(), []
    address, question = run.panel.address, run.question()
    page.goto(f"http://127.0.0.1:{room.serve(OtherSite).server_port}/")
    tries = """async ([address, number]) => {
        const ended = (node, ...events) => new Promise((end) => events.forEach((name) => node[`on${name}`] = end));
        const add = (tag, more) => document.body.appendChild(Object.assign(document.createElement(tag), more));
        for (const path of ["pause", "keep", "restore", `confirm/${number}`]) {
            await fetch(address + path, { method: "POST", mode: "no-cors" }).catch(() => {});
        }
        await ended(add("iframe", { src: address }), "load");
        return [
            await fetch(address).then(() => "read", () => "error"),
            (await ended(new WebSocket(address.replace("http", "ws") + "feed"), "message", "error")).type,
            (await ended(add("script", { src: address + "plotly.min.js" }), "load", "error")).type,
        ];
    }"""
    assert page.evaluate(tries, [address, question.number]) == ["error"] * 3
    assert page.frames[1].url != address
    page.on("response", lambda response: statuses.append(response.status))
    page.set_content(f"<form method=post action='{address}restore'><button>Press</button></form>")
    page.click("button")
    room.shows(page, "body", "only its own page")
    assert 403 in statuses and run.controls.status == ("running", "", question) and run.bench.writes == []


@confined
def test_names_and_units_that_hold_html_stay_text(room):
    names = ["<img src=/x onerror=alert(1)>", '<a href="/y">A</a>', "<b>B</b>&amp;%{y}<br>"]
    bench = Bench([f"{name}{place}" for place in range(5) for name in names][:13], names, unit := "<i>m</i>%{x}")
    bench.forced[names[0]] = np.nan
    run = room.start(bench, asks=True)
    page = room.visit(run.panel.address, width=1920, height=1080)
    room.shows(page, "#knobs", f"{names[0]}0")
    room.shows(page, "#notes", f"{names[0]}Masked: it gives no number.")
    room.shows(page, "#tiles", unit)
    room.shows(page, "#orbit .ytitle", f"Offset, {unit}")
    assert page.locator("#orbit .xtick").all_text_contents() == names
    for chart, trace, point, text in [("orbit", 1, 2, names[2]), ("spread", 0, 1, names[1]), ("history", 0, 4, unit)]:
        page.evaluate(f"Plotly.Fx.hover('{chart}', [{{ curveNumber: {trace}, pointNumber: {point} }}])")
        room.shows(page, f"#{chart} .hovertext", text)
    assert page.locator("body :is(img, a, b, i, br, tspan[style])").count() == 0


@confined
def test_an_objective_is_shown_with_its_band_and_its_margins(room):
    bench = Bench(monitors=("SIZE", "DOSE"))
    del bench.file["readings"]
    bench.file |= {"objective": {"channel": "SIZE", "direction": "min"}, "constraints": {"DOSE": {"below": 4}}}
    run = room.start(bench, steps=6, action=[-1, 0])
    page = room.visit(run.panel.address)
    room.shows(page, "#limits", re.compile("DOSE 1.000max 47[45]%"))  # (4 − 1) / 4
    low, high, *_, values = drawn(page, "history")
    assert values == pytest.approx([1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4], abs=1e-3)
    assert low[-1] < high[-1] and low[-1] == pytest.approx(0.4, abs=0.2) and not page.is_visible("#orbit")


@confined
def test_a_ring_fits_a_wall_and_a_page_that_comes_late_gets_the_whole_history(room):
    bench = Bench([f"K{place}" for place in range(120)], [f"M{place}" for place in range(500)])
    bench.file["readings"]["plane"] = ["x", "y"] * 250
    run = room.start(bench, steps=1)
    for shot in range(3, 2001):  # as if it had gone on for long
        run.panel._scene.note(run.panel._scene._latest | {"shot": shot, "rms": 7.0 if shot == 700 else 0.5})
    page = room.visit(run.panel.address, width=1920, height=1080, color_scheme="dark")
    assert [len(trace) for trace in drawn(page, "orbit")] == [250] * 4 and len(drawn(page, "spread")[0]) == 120
    recent, _, most, _ = drawn(page, "history")
    assert recent == [0.5] * 300 and most[0] == pytest.approx(1, abs=1e-3) and max(most) == 7
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(12, 16, 22)"
    for size in ({"width": 3840, "height": 2160}, {"width": 1366, "height": 680}):
        page.set_viewport_size(size)
        page.wait_for_function("orbit => orbit.layout.width == orbit.clientWidth", arg=page.query_selector("#orbit"))
        assert page.eval_on_selector("html", "all => ({ width: all.scrollWidth, height: all.scrollHeight })") == size


@confined
def test_a_bad_or_taken_port_is_refused_and_only_loopback_is_served(room):
    run = room.start(steps=0)
    port = urlsplit(run.panel.address).port
    with pytest.raises(UsageError, match=f"port {port}: Address already in use"), Panel(run.env, port):
        pass
    for bad in (-1, 65536, "http", True):
        with pytest.raises(UsageError, match="port"):
            Panel(run.env, bad)
    listening = [each.laddr for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", port)]
