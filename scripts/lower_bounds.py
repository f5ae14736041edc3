"""Prints each requirement in pyproject.toml, pinned to the oldest release that it allows."""

import re
import tomllib
from pathlib import Path


def pins(pyproject: str) -> list[str]:
    whole = tomllib.loads(pyproject)
    project = whole["project"]
    extras = (each for extra in project["optional-dependencies"].values() for each in extra)
    requirements = [*whole["build-system"]["requires"], *project["dependencies"], *extras]
    pinned = []
    for requirement in requirements:
        if not (match := re.fullmatch(r"([^<>=]+)>=([^,]+)(,.*)?", requirement)):
            raise SystemExit(f'"{requirement}" needs a lower bound, written first: NAME>=VERSION')
        pinned.append(f"{match[1]}=={match[2]}")
    return pinned


if __name__ == "__main__":
    print(*pins(Path(__file__).parents[1].joinpath("pyproject.toml").read_text("utf-8")), sep="\n")
