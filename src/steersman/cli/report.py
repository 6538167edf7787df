"""`steersman report`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from steersman.cli.display import show_table
from steersman.errors import UsageError
from steersman.machine.folder import INITIAL


def report(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="The folder of a study or of a tuning run; with --baselines, of one run.")
    ],
    baselines: Annotated[
        Path | None, Option(help="One of Dopamine's baselines JSON files, to draw a run over.")
    ] = None,
) -> None:
    """Write one page on a study, with its tables and pictures, or on a tuning run, for the logbook."""
    from steersman.study.folder import StudyFolder

    study = StudyFolder(folder)
    if baselines:
        if study.plan_file.exists():
            raise UsageError(f"--baselines draws one run, but {folder} is a study. Give the folder of a run.")
        from steersman.dopamine.baselines import plot_over_baselines

        plot_over_baselines(folder, baselines, picture := folder / "baselines.png")
        print(f"Wrote {picture}")
    elif study.plan_file.is_file():
        _report_study(folder)
    elif (folder / INITIAL).is_file():
        _report_tuning(folder)
    else:
        raise UsageError(
            f"{folder} holds no study and no tuning run. Give the folder that was --out of steersman sweep, or of "
            "steersman tune with --write or --confirm."
        )


def _report_tuning(folder: Path) -> None:
    from steersman.machine.logbook import words
    from steersman.machine.logbook.report import PAGE, PICTURE, write_report

    facts = words.facts(record := write_report(folder))
    undo = facts.pop(words.UNDO, None)  # which a table would break into lines
    show_table(f"{words.title(record)}: {words.verdict(record)}", facts.items())
    if undo:
        print(f"{words.UNDO}: {undo}")
    print(f"Wrote {folder / PAGE} and {folder / PICTURE}.")


def _report_study(folder: Path) -> None:
    from steersman.study.folder import StudyFolder
    from steersman.study.report import number, with_interval, write_report
    from steersman.study.tables import SCORES

    plan, page, main, notes, games = write_report(study := StudyFolder(folder))
    seeds = len(plan.seeds)
    for (task, score), rows in main.groupby(["task", "score"], sort=False):
        cells = [
            (row["agent"], f"{with_interval(row)}, {row['n']} of {seeds} runs, preset {row['preset']}")
            for row in rows.to_dict("records")
        ]
        show_table(f"{task}: {SCORES[score].lower()}, mean and 95% interval", cells)
    if len(games):
        cells = [
            (row.agent, f"{number(row.iqm)} ({number(row.iqm_low)} to {number(row.iqm_high)}), {row.games} games")
            for row in games.itertuples()
        ]
        show_table("All games: human-normalised score, interquartile mean and 95% interval", cells)
    print(*notes, f"Wrote {folder / page.relative_to(study.path)}, with CSV files and pictures beside it.", sep="\n")
