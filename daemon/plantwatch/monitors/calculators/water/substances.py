"""What is dissolved in the water, and the units that labs report it in."""

import re

from plantwatch.values.errors import UserError

# To mg/L as CaCO3, or for the last three to mg/L. These depend on the substance, so no unit library can know them.
_AS_CACO3 = {"mg/L as CaCO3": 1, "meq/L": 50.04, "dH": 17.848, "fH": 10, "gpg": 17.118}
SUBSTANCES: dict[str, dict[str, float]] = {
    "calcium": _AS_CACO3 | {"mg/L as Ca": 2.497, "mmol/L": 100.09},
    "alkalinity": _AS_CACO3 | {"mg/L as HCO3": 0.8202, "mmol/L": 50.04},  # mmol of acid taken up
    "chloride": {"mg/L": 1, "mmol/L": 35.453, "meq/L": 35.453},
    "sulfate": {"mg/L": 1, "mmol/L": 96.06, "meq/L": 48.03},
    "tds": {"mg/L": 1, "g/L": 1000},
}


def factor(name: str, unit: str | None) -> float:
    """From a substance's unit to that of the formulas."""
    for known, found in SUBSTANCES[name].items():
        if _plain(known) == _plain(unit or "mg/L"):
            return found
    # Calcium in "mg/L" is as Ca in one lab and as CaCO3 in the next: 0.4 on the Langelier index.
    raise UserError(f"{name} needs one of these units, whichever the lab reports: {', '.join(SUBSTANCES[name])}")


def _plain(unit: str) -> str:
    return re.sub(r"\s|\bas\b|°|deg", "", unit.casefold().replace("ppm", "mg/l").replace("₃", "3"))
