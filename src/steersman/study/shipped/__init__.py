"""The studies that come with the package."""

from pathlib import Path

from steersman.errors import UsageError, unknown


def all_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


def find(study: str) -> Path:
    """The file of a shipped study, or else the path that was given."""
    if study in all_studies():
        return all_studies()[study]
    if (path := Path(study)).suffix or path.is_file():
        return path
    raise UsageError(f"{unknown('study', study, all_studies())} A TOML file of your own works too.")
