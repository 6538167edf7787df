"""Prose and code as HTML, with a page's symbols labelled in both."""

import functools
import itertools
import re
from collections.abc import Sequence

from markdown_it import MarkdownIt
from markupsafe import Markup
from mdit_py_plugins.dollarmath import dollarmath_plugin
from pygments.lexers.python import PythonLexer
from pygments.token import STANDARD_TYPES, Comment, String

from steersman.explain import maths
from steersman.explain.course import name_pattern
from steersman.explain.sheet import Symbol
from steersman.explain.source import SourceFile, indent_of

KEYWORD = re.compile(r"^(for each|for|if|every|when|while|repeat|else)\b")
PROSE = {STANDARD_TYPES[kind] for kind in (Comment.Single, String.Doc, String.Double, String.Single)}


def markdown() -> MarkdownIt:
    return MarkdownIt("commonmark", {"html": False}).use(dollarmath_plugin)


def with_keyword(pseudocode: str) -> str:
    return KEYWORD.sub(r"**\1**", pseudocode)


class Typesetter:
    """Gives each symbol a label, which it carries in any formula, and in the code that its names' scopes cover."""

    def __init__(self, symbols: Sequence[Symbol] = ()) -> None:
        self.labels = {symbol.tex: f"s{index}" for index, symbol in enumerate(symbols)}
        self._names = [(name, self.labels[symbol.tex]) for symbol in symbols for name in symbol.scoped]
        self._markdown = markdown()
        self._markdown.add_render_rule(
            "math_inline", lambda _, tokens, index, *__: maths.to_mathml(tokens[index].content, self.labels)
        )
        self.code, self._names_in = functools.cache(self._code), functools.cache(self._scoped)

    def inline(self, text: str) -> Markup:
        return Markup(self._markdown.renderInline(text))

    def paragraphs(self, text: str) -> Markup:
        return Markup(self._markdown.render(text))

    def pseudocode(self, text: str) -> Markup:
        return self.inline(with_keyword(text))

    def _scoped(self, scopes: frozenset[str]) -> tuple[dict[str, str], re.Pattern[str]]:
        """The label of each name in `scopes`. Of two symbols with one name, the later wins: a variant's own."""
        names = {name.text: label for name, label in self._names if not scopes.isdisjoint(name.scopes)}
        return names, name_pattern(names)

    def _code(self, file: SourceFile, number: int) -> Markup:
        """A coloured line, without its indentation."""
        text, colours = file.line(number), _colours(file)[number - 1]
        names, pattern = self._names_in(file.scopes[number])
        labels = [""] * len(text)
        for found in pattern.finditer(text):
            if colours[found.start()] not in PROSE and not text.startswith("=", found.end()):  # nor a keyword argument
                labels[found.start() : found.end()] = [names[found[0]]] * len(found[0])
        html, letters = Markup(), list(zip(labels, colours, text, strict=True))[indent_of(text) :]
        for label, run in itertools.groupby(letters, lambda letter: letter[0]):
            spans = Markup()
            for colour, word in itertools.groupby(run, lambda letter: letter[1]):
                form = Markup('<span class="{1}">{0}</span>' if colour else "{0}")
                spans += form.format("".join(letter[2] for letter in word), colour)
            html += Markup('<span data-symbol="{}">{}</span>').format(label, spans) if label else spans
        return html


@functools.cache
def _colours(file: SourceFile) -> list[list[str]]:
    """Pygments' class for each letter of each line; none for plain names and punctuation, which have no colour."""
    lines: list[list[str]] = [[]]
    for _, kind, text in PythonLexer().get_tokens_unprocessed("\n".join(file.lines)):
        colour = STANDARD_TYPES.get(kind, "")
        for letter in text:
            if letter == "\n":
                lines.append([])
            else:
                lines[-1].append("" if colour in ("n", "p", "o", "w") else colour)
    return lines
