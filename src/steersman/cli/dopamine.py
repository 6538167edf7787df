"""`steersman dopamine`"""


def dopamine() -> None:
    raise NotImplementedError
