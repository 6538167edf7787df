import html
import json
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from steersman import UsageError
from steersman.agents.registry import AGENTS
from steersman.explain import site as builder
from steersman.explain.calls import called
from steersman.explain.chart import CURVES, read_chart
from steersman.explain.course import PACKAGE
from steersman.explain.manual import read_manual
from steersman.explain.reference import read_reference
from steersman.explain.search import linked_names
from steersman.run.settings import defaults

SHIPPED = [name for name, entry in AGENTS.items() if str(entry.source).startswith("steersman.")]
CURVE = {"env": "Toy", "measure": "Return", "command": "toy", "seeds": [0, 1], "steps": [10, 20, 40]}


class Document(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.ids, self.links, self.loads, self.code, self._line = [], [], [], [], None
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.ids += [attributes["id"]] if "id" in attributes else []
        (self.links if tag == "a" else self.loads).extend(attributes[k] for k in ("href", "src") if k in attributes)
        if "data-line" in attributes:
            self.code.append(line := [int(attributes["data-line"]), ""])
            self._line = line

    def handle_data(self, data):
        if self._line:
            self._line[1] += data

    def handle_endtag(self, tag):
        self._line = None if tag == "div" else self._line


@pytest.fixture(scope="module")
def names(course):
    return linked_names(list(course.values()), read_reference())


def test_every_shipped_agent_has_a_page(course):
    assert set(course) == {*SHIPPED, "prioritized-replay", "imagination", "memory"}


def test_every_page_but_a_presets_ends_with_its_agents_measured_curve(course, site):
    measured = [page for page in course.values() if page.curve]
    assert [page.name for page in measured if not (CURVES / f"{page.curve}.json").exists()] == []
    for page in measured:
        assert f"<code>steersman train {page.agent} " in (site / f"{page.name}.html").read_text("utf-8")


@pytest.mark.parametrize("path", sorted(CURVES.glob("*.json")), ids=lambda path: path.stem)
def test_a_shell_splits_a_curves_command_into_flags_and_their_values(path):
    words = shlex.split(read_chart(path).curve.command)[4:]  # after the agent and the task
    assert set(words[::2]) <= {"--steps", "--seed", "--set"}


def test_no_link_is_broken_and_nothing_loads_from_another_host(site):
    documents = {path.name: Document(path) for path in site.glob("*.html")}
    assert {"index.html", "api.html", "dqn.html", "manual.html", "manual-pages.html"} <= documents.keys()
    for name, document in documents.items():
        assert len(set(document.ids)) == len(document.ids), name
        for link in map(urlsplit, document.loads + [link for link in document.links if not urlsplit(link).scheme]):
            target = unquote(link.path) or name
            assert not link.netloc and (site / target).is_file(), (name, link)
            assert not link.fragment or unquote(link.fragment) in documents[target].ids, (name, link)


def test_the_code_shown_is_the_installed_code_at_its_true_lines(site):
    lines = (PACKAGE / "agents/dqn.py").read_text("utf-8").splitlines()
    number = next(number for number, line in enumerate(lines, 1) if line.endswith("# alg: target"))
    assert [number, lines[number - 1].partition("#")[0].strip()] in Document(site / "dqn.html").code


@pytest.mark.parametrize(("name", "method"), [("dqn", "Expected.cost"), ("c51", "Categorical.cost")])
def test_a_call_opens_the_method_that_this_agent_runs(course, name, method):
    page = course[name]
    (excerpt,) = page.excerpts(next(row for row in page.rows if row.name == "dqn.loss"))
    assert [callee.function.name for callee in called(excerpt, defaults(name).algorithm)] == [method]


def test_handing_on_the_weights_of_a_network_is_no_call_of_it(course):
    (excerpt,) = course["sac"].excerpts(next(row for row in course["sac"].rows if row.name == "sac.init-targets"))
    assert called(excerpt, defaults("sac").algorithm) == []


def test_the_reference_has_the_public_names(site):
    names = ["Agent.learn", "load", "make", "UsageError", "extend.Algorithm", "losses.huber", "replay.samplers.uniform"]
    names += ["replay.PrioritizedReplayBuffer.sample", "machine.MachineEnv.step", "export.write_policy"]
    names += ["beam.read_matrix"]
    assert {f"steersman.{name}" for name in names} <= set(Document(site / "api.html").ids)


def test_the_reference_shows_a_signature_as_it_is_written():
    entries = {entry.name: entry for module in read_reference() for entry in module.members}
    assert "seed: int = 0," in entries["steersman.Agent"].signature
    assert entries["steersman.Agent"].members[0].signature.startswith("@property\ndef ")


def test_without_a_manual_a_rebuild_leaves_none(site, tmp_path):
    (tmp_path / builder.MANIFEST).write_text("manual.html")
    (tmp_path / "manual.html").write_text("old")
    builder.build(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {
        path.name for path in site.iterdir() if not path.name.startswith(("manual", "files"))
    }
    assert "manual.html" not in Document(tmp_path / "index.html").links


@pytest.mark.parametrize("built_before", [False, True])
def test_a_folder_that_holds_other_things_is_left_alone(tmp_path, built_before):
    if built_before:
        (tmp_path / builder.MANIFEST).write_text("dqn.html")
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(UsageError, match=r"holds index\.html, which is no part of a site"):
        builder.build(tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"


def test_the_manual_keeps_its_links_and_images(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/a b.png").write_bytes(b"picture")
    (tmp_path / "docs/use.md").write_text("# Use\n\n[Back](../README.md) ![It](a%20b.png)")
    (tmp_path / "README.md").write_text("# Toy\n\n[On](docs/use.md#use) <script>")
    (readme, use), files = read_manual(tmp_path)
    assert '<a href="manual-use.html#use">On</a> &lt;script&gt;' in readme.html
    assert re.findall(r'(?:id|href|src)="(.*?)"', use.html) == ["use", "manual.html", "files/docs/a%20b.png"]
    assert files == {"files/docs/a b.png": b"picture"}
    (tmp_path / "docs/a b.png").unlink()
    with pytest.raises(UsageError, match=r"use\.md:3: The link a%20b\.png leads to no file"):
        read_manual(tmp_path)


def test_a_block_of_code_keeps_its_lines_and_stays_text(tmp_path):
    (tmp_path / "README.md").write_text("```python\n1\n'<b>'\n```\n```\n<b>\n```")
    (readme,), _ = read_manual(tmp_path)
    assert html.unescape(re.sub("<.*?>", "", readme.html)) == "1\n'<b>'\n\n<b>\n\n"
    assert re.findall(r"<(\w+)", readme.html) == ["pre", "code", "span", "span", "pre", "code"]


def test_the_chapters_are_in_the_order_of_the_readmes_table(tmp_path):
    (tmp_path / "docs/more").mkdir(parents=True)
    for name in ("docs/a", "docs/b", "docs/c", "docs/more/a", "CONTRIBUTING"):
        (tmp_path / f"{name}.md").write_text(f"# {name}")
    (tmp_path / "README.md").write_text("# Toy\n\nSee [b](docs/b.md).\n\n[c](docs/c.md) [b](docs/b.md)")
    addresses = [chapter.address for chapter in read_manual(tmp_path)[0]]
    assert addresses == ["manual.html", *(f"manual-{name}.html" for name in ("c", "b", "a", "more-a", "contributing"))]


def test_the_changelog_is_a_chapter_and_the_home_page_leads_to_the_tutorials(site):
    assert "manual-changelog.html" in Document(site / "manual-machines.html").links
    readers = ("physicist", "operator", "researcher", "learner")
    assert {f"manual-tutorials-{reader}.html" for reader in readers} <= set(Document(site / "index.html").links)


@pytest.mark.parametrize(
    ("text", "links"),
    [
        ("`per-naf2`", ["per-naf2.html"]),
        ("`steersman.Agent` `Agent`", ["api.html#steersman.Agent"] * 2),
        ("`Agent.learn` `agent.learn(100)`", ["api.html#steersman.Agent.learn"] * 2),
        ("`write_policy`", ["api.html#steersman.export.write_policy"]),
        ("`load` `steersman` `memory` `shots_left` `dqn.py` dqn", []),
        ("[the `dqn` paper](#paper)", ["#paper"]),
        ("## `dqn`", ["#dqn"]),
    ],
)
def test_a_name_in_code_links_to_its_page_unless_it_could_mean_something_else(tmp_path, names, text, links):
    (tmp_path / "README.md").write_text(text)
    (readme,), _ = read_manual(tmp_path, names)
    assert re.findall(r'href="(.*?)"', readme.html) == links


def test_only_a_long_chapter_lists_its_contents(tmp_path):
    for words, titles in ((5, []), (500, ["A b", "C", "D"])):
        (tmp_path / "README.md").write_text(f"# Toy\n## A `b`\n### C\n#### Deep\n## D\n{'word ' * words}")
        assert [section.title for section in read_manual(tmp_path)[0][0].contents] == titles


def test_no_star_that_marks_a_word_is_taken_for_emphasis():
    root = Path(__file__).parents[2]
    for path in [*root.glob("*.md"), *root.glob("docs/**/*.md")]:
        page = MarkdownIt().enable("table").render(path.read_text("utf-8"))
        assert re.findall(r"(?:\w|</code>)<em>.*", page) == [], path.name


def test_a_chart_has_the_mean_and_range_of_the_values_that_exist(tmp_path):
    (path := tmp_path / "toy.json").write_text(json.dumps({**CURVE, "runs": [[None, 0, 100], [None, 50, None]]}))
    chart = read_chart(path)
    assert (chart.y_ticks[0], chart.y_ticks[-1], chart.x_ticks[-1]) == ((100, "0"), (0, "100"), (100, "40"))
    assert chart.mean == "50.00,75.0 100.00,0.0"
    assert chart.band == "50.00,50.0 100.00,0.0 100.00,0.0 50.00,100.0"


def test_a_ragged_curve_is_refused(tmp_path):
    (path := tmp_path / "toy.json").write_text(json.dumps({**CURVE, "runs": [[1, 2, 3], [1, 2]]}))
    with pytest.raises(UsageError, match=r"toy\.json is not a learning curve.*a value for each step"):
        read_chart(path)
