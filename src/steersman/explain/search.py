"""What a reader can look up: the index that static/site.js searches, and the names that the manual links."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from steersman.explain.course import Page
from steersman.explain.manual import Chapter
from steersman.explain.markup import Typesetter
from steersman.explain.reference import Entry

# Among equal matches, a page on the subject comes before a part of a page.
ALGORITHM, CHAPTER, ENTRY, SECTION, TERM, LINE = 5, 4, 3, 3, 1, 0


class Record(NamedTuple):
    address: str
    title: str
    where: str
    names: Sequence[str]  # what is defined here, rather than just mentioned
    text: str
    weight: int


def search_index(pages: Sequence[Page], chapters: Sequence[Chapter], modules: Sequence[Entry]) -> bytes:
    """A script, since a page opened from file:// may not fetch JSON."""
    records = [*_algorithms(pages), *_manual(chapters), *map(_entry, _entries(modules))]
    rows = [record._replace(text=" ".join(record.text.split())) for record in records]
    return f"window.searchIndex = {json.dumps(rows, separators=(',', ':'))};\n".encode()


def linked_names(pages: Sequence[Page], modules: Sequence[Entry]) -> dict[str, str]:
    """The address of each name that can mean only one agent or one entry of the API."""
    found = [(name, entry.name) for entry in _entries(modules) for name in _spellings(entry.name)]
    counts = Counter(name for name, _ in found)
    # A bare word such as `load` or `measure` is as often a command or a key, and so is a bare method's name.
    clear = [(name, full) for name, full in found if "." in name or _is_distinctive(name, full)]
    links = {name: f"api.html#{full}" for name, full in clear if counts[name] == 1}
    links |= {f"a{name[1:]}": address for name, address in links.items() if name.startswith("Agent.")}
    return links | {page.name: f"{page.name}.html" for page in pages if page.agent == page.name}


def _is_distinctive(name: str, full: str) -> bool:
    return name[0].isupper() or ("_" in name and full.islower())


def _spellings(name: str) -> list[str]:
    """`a.b.c`, `b.c` and `c`."""
    parts = name.split(".")
    return [".".join(parts[start:]) for start in range(len(parts))]


def _entries(entries: Iterable[Entry]) -> Iterator[Entry]:
    for entry in entries:
        yield entry
        yield from _entries(entry.members)


def _entry(entry: Entry) -> Record:
    options = " ".join(f"{name}: {meaning}" for name, _, meaning in entry.options)
    arguments = " ".join(f"{name}: {meaning}" for name, meaning in entry.arguments)
    text = f"{entry.doc} {arguments} {options} {entry.signature}".replace("`", "")
    title = entry.name.removeprefix("steersman.")
    return Record(f"api.html#{entry.name}", title, "API", _spellings(entry.name), text, ENTRY)


def _manual(chapters: Sequence[Chapter]) -> Iterator[Record]:
    for chapter in chapters:
        for level, anchor, title, text, terms in chapter.sections:
            if level == 1:
                yield Record(chapter.address, title, "Manual", [title], " ".join(text), CHAPTER)
            else:
                yield Record(f"{chapter.address}#{anchor}", title, chapter.title, [title], " ".join(text), SECTION)
            where = title if level == 1 else f"{chapter.title}: {title}"
            for row, names, meaning in terms:
                yield Record(f"{chapter.address}#{row}", ", ".join(names), where, names, meaning, TERM)


def _algorithms(pages: Sequence[Page]) -> Iterator[Record]:
    typeset, seen = Typesetter(), set()

    def plain(*texts: str) -> str:
        return typeset.inline(" ".join(texts)).striptags()

    for page in pages:
        title, about = page.header["title"], (page.header["idea"], page.sheet.introduction, *page.sheet.papers)
        yield Record(f"{page.name}.html", title, "Algorithms", [title, page.name], plain(*about), ALGORITHM)
        for row, number, _ in page.lines():
            texts = (row.text, *(note.text for note in row.notes))
            if number and texts not in seen:  # a row that pages share is found once, where the course first has it
                seen.add(texts)
                yield Record(f"{page.name}.html#{row.name}", f"Line {number}", title, [], plain(*texts), LINE)
