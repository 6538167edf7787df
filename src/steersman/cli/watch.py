"""`steersman watch`"""


def watch() -> None:
    raise NotImplementedError
