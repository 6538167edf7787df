"""The format of a page and the checks on it, in a package of one function, and then what the real pages say."""

import re

import pytest

from steersman import UsageError
from steersman.explain import maths
from steersman.explain.calls import called
from steersman.explain.course import load_course
from steersman.explain.markup import Typesetter
from steersman.explain.source import Excerpt
from steersman.run.settings import defaults

CODE = """\
def step(weights, slope, rate):
    \"\"\"Not a tag: # alg: text\"\"\"
    size = abs(slope)
    if size > 1:
        slope = min(
            slope / size,  # alg: clip
            1,
        )
    return weights - rate * slope  # alg: move
"""
HEADER = "title: Descent\nchapter: Toys\norder: 1\nlearns: on-policy\nidea: Go down.\nchoose: never.\n"
PAGE = rf"""{HEADER}symbol: \theta = weights in toy | the weights
---
About $\theta$.
---
Shorten $g$  @ toy.clip
  ! Not so in the paper.
  $\theta \gets \theta - \alpha g$  @ toy.move
Rest  @ none: nothing to do.
"""
VARIANT = "title: Ascent\nparent: descent\norder: 2\nidea: Go up.\nchoose: never.\n---\n---\n"
SHARED = "---\n---\n> part twice\nAgain  @ none: once is enough.\n  And again  @ none: likewise.\n"


@pytest.fixture
def load(tmp_path):
    def load(code=CODE, page=PAGE, variant=""):
        files = {"toy.py": code, "descent.alg": page, "ascent.alg": VARIANT + variant, "shared.alg": SHARED}
        for name, text in files.items():
            (tmp_path / name).write_text(text, encoding="utf-8")
        return load_course(tmp_path)

    return load


def test_a_tag_marks_its_whole_statement_and_the_lines_around_are_context(load):
    page = load()["descent"]
    (excerpt,) = page.excerpts(page.rows[0])
    assert (excerpt.cited, excerpt.shown) == ({5, 6, 7, 8}, [3, 4, 5, 6, 7, 8])
    assert excerpt.function.file.line(6) == "            slope / size,"


def test_a_tag_on_the_header_of_a_block_marks_the_header_alone(load):
    page = load(code=CODE.replace("  # alg: clip", "").replace("> 1:", "> 1:  # alg: clip"))["descent"]
    assert page.excerpts(page.rows[0])[0].cited == {4}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  @ toy.clip", "", r"descent.alg:11: This line of pseudocode has no code"),
        ("none: nothing to do.", "none:", r"descent.alg:14: This line of pseudocode has no code"),
        ("toy.move", "toy.mvoe", r"descent.alg:13: Unknown tag 'toy.mvoe'. Did you mean 'toy.move'"),
        ("= weights", "= params", r"descent.alg:7: Unknown symbol: `params` is not in the code"),
        (" in toy", "", r"descent.alg:7: Write a symbol as .*NAMES in MODULES"),
        ("in toy", "in other", r"descent.alg:7: Unknown symbol: `weights` is not in the code .* of other"),
        ("in toy", "in toy toy.stpe", r"descent.alg:7: Unknown scope 'toy.stpe'. Did you mean 'toy.step'"),
        ("order: 1", "order: 1\nagainst: ascent", r"descent.alg:4: Unknown earlier page 'ascent'"),
        (r"symbol: \theta", r"symbol: \phi", r"descent.alg:7: No row has \\phi"),
        (r"\alpha", r"\alhpa", r"descent.alg:13: Unknown symbol \\alhpa"),
        (r"About $\theta$", r"About $\thta$", r"descent.alg:9: Unknown symbol \\thta"),
        ("Not so", "$x^$", r"descent.alg:12: Cannot typeset"),
        ("@ toy.clip", "@ none: skipped", r"toy.py:6: No page cites the tag toy.clip"),
        ("@ toy.clip", "@ toy.move toy.clip", r"descent.alg:13: Two rows are named toy.move"),
        ("idea:", "ideas:", r"descent.alg:5: Unknown key 'ideas'"),
        ("idea: Go down.", "", r"descent.alg:1: The header lacks idea"),
        ("order: 1", "order: first", r"descent.alg:1: The header needs `order: N`"),
        ("order: 1", "order: 3", r"ascent.alg:2: Unknown earlier page 'descent'"),
        ("Rest", " Rest", r"descent.alg:14: Indent rows by two"),
        ("Rest", "> include thrice\nRest", r"descent.alg:14: Unknown part 'thrice'"),
        ("Rest", "> replace toy.jump\nRest", r"descent.alg:14: Unknown row 'toy.jump'"),
    ],
)
def test_a_faulty_page_is_refused_with_file_and_line(load, old, new, message):
    with pytest.raises(UsageError, match=message):
        load(page=PAGE.replace(old, new))


def test_a_tag_outside_any_statement_is_refused(load):
    with pytest.raises(UsageError, match=r"toy.py:10: The tag toy.stray marks nothing"):
        load(code=CODE + "# alg: stray\n")


def test_a_variant_shows_its_changes_at_the_depth_of_the_row_they_refer_to(load):
    page = load(variant="> replace toy.move\nClimb  @ toy.move\n> include twice\n> replace rest\n")["ascent"]
    assert [(line.number, line.change, line.row.depth, line.row.text[:5]) for line in page.lines()] == [
        (1, "same", 0, "Short"),
        (None, "removed", 1, r"$\the"),
        (2, "added", 1, "Climb"),
        (None, "removed", 0, "Rest"),
        (3, "added", 1, "Again"),
        (4, "added", 2, "And a"),
    ]
    assert page.symbols == []  # no row has θ any more


def test_text_and_code_are_escaped(load):
    page = load(code=CODE.replace("abs(slope)", '"<script>"'))["descent"]
    typeset, file = Typesetter(page.symbols), page.excerpts(page.rows[0])[0].function.file
    for html in (typeset.inline("<script>"), typeset.inline(r"$\text{<script>}$"), typeset.code(file, 3)):
        assert "<script" not in html
        assert "&lt;script" in html


def test_a_symbol_with_a_script_is_not_mistaken_for_its_letter():
    html = maths.to_mathml(r"\theta^- \gets \theta_1", {r"\theta": "online", r"\theta^-": "target"})
    assert html.count('<msup data-symbol="target"') == html.count('data-symbol="online"') == 1


@pytest.mark.parametrize(
    ("tex", "text"),
    [
        (r"y \gets r + \gamma (1 - d) \max_{a} Q(s', a; \theta^-)", "y ← r + γ(1 − d) maxₐ Q(s′, a; θ⁻)"),
        (r"L = -\tfrac12 |\delta|^2 \ln \pi_{\text{old}}", "L = −½|δ|² ln π_old"),
    ],
)
def test_maths_reads_as_plain_text(tex, text):
    assert maths.to_text(tex) == text


def captions(page, file, number):
    """The labelled names of a line, each with its symbol."""
    html = re.sub(r'<span class="\w+">(.*?)</span>', r"\1", Typesetter(page.symbols).code(file, number))
    return [(name, page.symbols[int(at)].tex) for at, name in re.findall(r'data-symbol="s(\d+)">(.*?)<', html)]


def test_a_name_means_its_symbol_only_in_its_scope_and_not_on_another_object(load):
    code = CODE.replace("abs(slope)", "self.weights + other.weights + f().weights + other_self.weights")
    code += "def rest(weights):\n    def inner():\n        return weights\n"
    for scopes, counts in [("toy", [1, 1, 1]), ("toy.step", [1, 0, 0]), ("toy.step toy.inner", [1, 0, 1])]:
        page = load(code=code, page=PAGE.replace("in toy", f"in {scopes}"))["descent"]
        file = page.excerpts(page.rows[0])[0].function.file
        assert [len(captions(page, file, number)) for number in (3, 10, 12)] == counts


def opened(page):
    """Each function that a page shows or opens in one step, by name."""
    algorithm, shown = defaults(page.agent).algorithm, [each for row in page.rows for each in page.excerpts(row)]
    shown += [callee for excerpt in shown for callee in called(excerpt, algorithm)]
    return {each.function.name: each.function for each in shown}


@pytest.mark.parametrize(
    ("name", "function", "word", "symbols"),
    [
        ("rainbow", "prioritized", "total", set()),  # the sum of the priorities
        ("rainbow", "n_step_window", "total", {"R"}),
        ("rainbow", "Categorical.cost", "reward", {"R"}),
        ("c51", "Categorical.cost", "reward", {"r"}),
        ("ppo", "EpsilonGreedy.log_prob", "epsilon", set()),
        ("ppo", "clipped_surrogate", "epsilon", {r"\epsilon"}),
        ("reinforce", "Scaling.reward_unit", "returns", set()),  # their running moments
        ("reinforce", "Reinforce.update", "returns", {"G"}),
        ("sac", "SAC.act", "action", {"a"}),  # not a′
        ("spr", "Augmentation.vary", "noise", set()),  # not that of the noisy layers
    ],
)
def test_a_caption_gives_the_meaning_that_a_name_has_there(course, name, function, word, symbols):
    page = course[name]
    file, *_ = found = opened(page)[function]
    assert any(word in file.line(number) for number in found.lines)
    assert {tex for number in found.lines for text, tex in captions(page, file, number) if text == word} == symbols


@pytest.mark.parametrize(
    ("name", "function", "method", "classes"),
    [
        ("ppo", "Joinable.pi", "pi", {"PolicyGradient"}),
        ("dqn", "DQN.chance_of_random", "chance_of_random", {"Greedy"}),
        ("naf", "NAF.update", "at", {"Quadratic"}),
        ("dqn", "Replay.add", "add", {"Ring", "Priorities"}),
        ("crossq", "CrossQ.update", "squashed_sample", {"Gaussian"}),
        ("sac", "SAC.act", "sample", {"Categorical?", "Gaussian?"}),
        ("a2c", "A2C.update", "log_prob", {"Categorical?", "Gaussian?", "Factored?"}),
        ("ppo", "PPO.act", "sample", {"Categorical?", "Gaussian?", "Factored?", "Squashed?"}),
        ("dqn", "Optimizer.descend", "update", set()),  # Optax's
        ("dqn", "Learner.observe", "add", set()),  # never the abstract `Feed.add`
        ("imagination", "LinearWorld.advice", "__call__", {"FittedReward"}),
    ],
)
def test_a_call_opens_its_function_or_its_candidates_or_nothing(course, name, function, method, classes):
    page = course[name]
    caller = opened(page)[function]
    callees = called(Excerpt(caller, frozenset(caller.lines)), defaults(page.agent).algorithm)
    names = [(*callee.function.name.rpartition("."), "?" * bool(callee.candidate_for)) for callee in callees]
    assert {kind + doubt for kind, _, each, doubt in names if each == method} == classes


def test_no_call_opens_a_stub(course):
    for page in course.values():
        for name, function in opened(page).items():
            last = function.file.line(function.lines[-1])
            assert not last.endswith("...") and "NotImplementedError" not in last, (page.name, name)


def test_a_variant_is_compared_with_what_its_authors_began_from(course):
    bases = {"der": "rainbow", "otrainbow": "rainbow", "spr": "der", "drq-eps": "drq", "rainbow": "dqn", "td3": "ddpg"}
    assert {name: course[name].base.name for name in bases} == bases
    assert [line.row.text for line in course["der"].lines() if line.change == "added"] == ["after every step:"]


def test_no_step_is_shown_as_changed_whose_words_are_the_same(course):
    for page in course.values():
        added, removed = ({each.row.text for each in page.lines() if each.change == to} for to in ("added", "removed"))
        assert not added & removed, page.name


def test_a_page_knows_all_that_descend_from_it(course):
    assert list(course["naf"].variants.values()) == ["NAF2", "PER-NAF", "PER-NAF2"]
    assert list(course["rainbow"].variants) == ["der", "otrainbow", "spr"]
    assert course["td3"].variants == {}
