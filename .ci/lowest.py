"""Print pip constraints that pin each dependency in pyproject.toml to the lowest version that it allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    if bound := re.match(r"([\w.-]+)[^>]*>=([\w.]+)", requirement):
        print(f"{bound[1]}=={bound[2]}")
