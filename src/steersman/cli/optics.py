"""`steersman optics`."""


def optics() -> None:
    """Turn a Twiss file or a measured matrix into a labelled response matrix."""
    raise NotImplementedError
