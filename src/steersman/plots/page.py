"""Pages that need no other file, with the look that all reports share."""

import base64
from typing import Any

import jinja2


def render(template: str, /, **values: Any) -> str:
    """`template` is a path within steersman. Values are escaped, and the filter `png` makes a picture's address."""
    loader = jinja2.PackageLoader("steersman", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["png"] = lambda picture: f"data:image/png;base64,{base64.b64encode(picture).decode()}"
    return environment.get_template(template).render(**values)
