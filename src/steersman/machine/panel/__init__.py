"""A live page of a run, with buttons to pause it, to stop it and to confirm its steps. It needs the extra `panel`."""

from steersman.machine.panel.serving import Panel

__all__ = ["Panel"]
