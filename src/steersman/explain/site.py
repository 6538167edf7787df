"""Builds the static site."""

import re
from pathlib import Path

import jinja2
from markupsafe import Markup

from steersman.errors import UsageError
from steersman.explain.calls import called
from steersman.explain.chart import CURVES, read_chart
from steersman.explain.course import Page, load_course
from steersman.explain.manual import coloured, manual_markdown, read_manual
from steersman.explain.markup import Typesetter
from steersman.explain.reference import read_reference
from steersman.explain.search import linked_names, search_index
from steersman.explain.sheet import NOTE_TITLES
from steersman.explain.source import indent_of
from steersman.options import settings_of
from steersman.run.settings import defaults

HERE = Path(__file__).parent
MANIFEST = ".steersman-site"  # lists what a build wrote, which is all that the next one may replace


def build(out: Path, manual: Path | None = None, curves: Path = CURVES) -> None:
    """Writes the site to `out`, with the manual of the checkout at `manual`. A faulty page leaves `out` as it was."""
    try:
        stale = _earlier_build(out)
        files = _render(manual, curves)
        out.mkdir(parents=True, exist_ok=True)
        for path in stale:
            path.unlink()
        for name, content in {MANIFEST: "\n".join(files).encode(), **files}.items():
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (out / name).write_bytes(content)
    except OSError as error:
        raise UsageError(f"Cannot build the site: {error.strerror}: {error.filename}. Check --out.") from None


def _earlier_build(out: Path) -> list[Path]:
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file. Give --out a new or empty folder.")
    ours = {MANIFEST, *((out / MANIFEST).read_text("utf-8").splitlines() if (out / MANIFEST).exists() else ())}
    found = []
    for path in out.rglob("*"):
        if path.is_symlink() or not path.is_dir():
            if (name := path.relative_to(out).as_posix()) not in ours:
                raise UsageError(f"{out} holds {name}, which is no part of a site. Give --out a new or empty folder.")
            found.append(path)
    return found


def _render(manual: Path | None, curves: Path) -> dict[str, bytes]:
    pages, modules = list(load_course().values()), read_reference()
    chapters, files = read_manual(manual, linked_names(pages, modules)) if manual else ([], {})
    algorithms = {page.name: defaults(page.agent).algorithm for page in pages}
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    docstrings = manual_markdown()
    templates.globals |= {"pages": pages, "chapters": chapters, "algorithms": algorithms, "called": called}
    templates.filters |= {"coloured": coloured, "indent_of": indent_of, "linked": _linked, "title_of": NOTE_TITLES.get}
    templates.filters["docstring"] = lambda text: Markup(docstrings.render(text))

    def render(template: str, **values: object) -> bytes:
        return templates.get_template(template).render(values).encode()

    def algorithm_page(page: Page) -> bytes:
        measured = page.curve and (path := curves / f"{page.curve}.json").exists()
        chart, settings = read_chart(path) if measured else None, settings_of(algorithms[page.name])
        return render("page.html", page=page, typeset=Typesetter(page.symbols), chart=chart, settings=settings)

    files |= {path.name: path.read_bytes() for path in (HERE / "static").iterdir()}
    files |= {f"{page.name}.html": algorithm_page(page) for page in pages}
    files |= {chapter.address: render("manual.html", chapter=chapter) for chapter in chapters}
    files["index.html"] = render("index.html", typeset=Typesetter())
    files["api.html"] = render("api.html", modules=modules)
    files["search-index.js"] = search_index(pages, chapters, modules)
    return files


def _linked(paper: str) -> Markup:
    """A citation, with its arXiv number or DOI as a link."""
    hosts = {"arXiv": "https://arxiv.org/abs/", "doi": "https://doi.org/"}
    pattern, text = r"\b(arXiv|doi):([\w./-]*\w)", Markup.escape(paper)
    return Markup(re.sub(pattern, lambda found: f'<a href="{hosts[found[1]]}{found[2]}">{found[0]}</a>', text))
