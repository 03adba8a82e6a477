"""Jinja, with the filters that the pages' numbers go through."""

import math
from typing import Any

from fastcf.extras import import_extra


def environment(wording: dict[str, str]) -> Any:
    """`wording` has the text of questions, by id."""
    jinja = import_extra("jinja2", "report")
    pages = jinja.Environment(
        loader=jinja.PackageLoader(str(__package__), ""),
        autoescape=True,
        undefined=jinja.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "commas": "{:,}".format,
        "percent": lambda share: f"{share + 1e-9:.0%}",  # a half rounds up, as it does in school
        "marks": lambda number: f"{number:z,.2f}".rstrip("0").removesuffix("."),
        "signed": lambda number: f"{number:+z.1f}".replace("-", "\N{MINUS SIGN}"),
        "data": lambda number: f"{round(number, 3):z.12g}" if math.isfinite(number) else "",
        "worded": lambda item: f"{item}: {wording[str(item)]}" if wording.get(str(item)) else item,
    }
    pages.tests["finite"] = math.isfinite
    return pages
