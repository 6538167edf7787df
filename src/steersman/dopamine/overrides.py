"""Subclasses that count on Dopamine's private methods."""

from steersman.errors import UsageError


def refuse_overrides(cls: type, beginnings: tuple[str, ...], advice: str) -> None:
    """Refuses a class with a method whose name has one of these `beginnings`, be it from a mixin."""
    if found := [name for name in dir(cls) if name.startswith(beginnings)]:
        raise UsageError(
            f"{cls.__name__}.{found[0]} would never be called: Dopamine's private methods do not exist here. {advice}"
        )
