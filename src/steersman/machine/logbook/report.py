"""Writing a run's page and its picture."""

from pathlib import Path

from steersman.errors import UsageError
from steersman.files import write_text
from steersman.machine.folder import Folder
from steersman.machine.logbook import words
from steersman.machine.logbook.picture import as_png, captioned, run_figure
from steersman.machine.logbook.record import Record
from steersman.plots import canvas
from steersman.plots.page import render

PAGE, PICTURE = "report.html", "report.png"


def write_report(path: Path) -> Record:
    record = Record(Folder(path))
    figure = run_figure(record)
    try:
        write_text(path / PAGE, page_of(record, as_png(figure) if figure else None))
        canvas.save(captioned(figure, record), path / PICTURE)
    except OSError as error:
        raise UsageError(f"Cannot write to {path}: {error.strerror}. Copy the run to a folder of your own.") from None
    return record


def page_of(record: Record, picture: bytes | None) -> str:
    return render("machine/logbook/templates/report.html", record=record, words=words, picture=picture)
