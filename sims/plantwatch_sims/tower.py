"""A cooling tower's water, hour by hour: evaporation, make-up, blowdown and dosing, with upsets that last for days.

The five groups of states follow hidden rates of deposit, corrosion and growth, and what the blowdown really carries. No
input measures those: the analysers are noisy, and the lab's values are up to a day old.
"""

import numpy as np
import pandas as pd

from plantwatch.monitors.calculators.water.indices import saturation_ph
from plantwatch_sims.noise import Array, lag, wander

UPSETS = "acid_lost", "acid_overfed", "antiscalant_lost", "blowdown_stuck", "chlorine_lost", "chlorine_overfed", "leak"
_CACO3 = "mg/L as CaCO3"
# Unit, and the standard deviation of the reading as a share of its usual value.
_ONLINE = {
    "ph": ("", 0.002),
    "residual_chlorine": ("mg/L", 0.04),
    "turbidity": ("NTU", 0.04),
    "cycles": ("", 0.005),
    "antiscalant": ("mg/L", 0.01),
    "inlet_temperature": ("degC", 0.003),
    "outlet_temperature": ("degC", 0.003),
    "exhaust_temperature": ("degC", 0.003),
    "conductivity": ("uS/cm", 0.005),
}
_LAB = dict.fromkeys(["p_alkalinity", "alkalinity", "hardness", "calcium", "magnesium"], (_CACO3, 0.02))
_LAB |= dict.fromkeys(["chloride", "sulfate"], ("mg/L", 0.02))
_LAB |= dict.fromkeys(["cod", "organic_phosphorus", "orthophosphate", "total_phosphorus"], ("mg/L", 0.04))
UNITS = {name: unit for name, (unit, _) in (_ONLINE | _LAB).items()}
_SAMPLED_AT, _REPORTED_AFTER = 8, 2  # hours
_VOLUME = 15  # hours of evaporation that the basin holds


def simulate(days: int, seed: int, start: str = "2026-01-01", upset_every: float = 12) -> pd.DataFrame:
    """A row per hour; lab columns are empty but for the hour of their report. An upset begins every so many days."""
    random = np.random.default_rng(seed)
    hours = days * 24
    upset = {name: np.zeros(hours) for name in UPSETS}
    for begin in np.flatnonzero(random.random(hours) < 1 / (24 * upset_every)):
        upset[UPSETS[random.integers(len(UPSETS))]][begin : begin + random.integers(48, 168)] = random.uniform(0.3, 1)

    def drift(size: float, steps: float = 120) -> Array:
        return 1 + size * wander(random, hours, steps)

    day = np.arange(hours) / 24
    load = (0.85 + 0.1 * np.sin(2 * np.pi * day)) * drift(0.06)  # also the evaporation
    inlet = 24 * drift(0.04) + 6 * np.sin(2 * np.pi * (day / 365 + random.random())) + 1.5 * np.sin(2 * np.pi * day)
    outlet = inlet + 10 * load
    blowdown = load / 3 * drift(0.04) * (1 - 0.8 * upset["blowdown_stuck"])  # for four cycles of concentration
    make_up = load + blowdown

    def held(feed: Array, decay: float = 0) -> Array:
        """The concentration of what is fed at this rate, and leaves only by blowdown and decay."""
        level = np.empty(hours)
        loss = blowdown + decay
        level[0] = feed[0] / loss[0]
        for hour in range(1, hours):
            level[hour] = level[hour - 1] + (feed[hour] - loss[hour] * level[hour - 1]) / _VOLUME
        return level

    cycles, calcium, magnesium = held(make_up), held(make_up * 110 * drift(0.04, 500)), held(make_up * 45 * drift(0.04))
    acid = 0.6 * (1 - upset["acid_lost"] + 0.55 * upset["acid_overfed"])  # the share of alkalinity that it takes out
    alkalinity = held(make_up * 130 * drift(0.03, 500) * (1 - acid))
    chloride, sulfate = held(make_up * 45 * drift(0.05, 500)), held(make_up * (40 + 125 * acid))
    ph = 1.465 * np.log10(alkalinity) + 4.9 + (drift(0.02, 24) - 1)
    antiscalant = held(2.4 * load * (1 - upset["antiscalant_lost"]), 0.05)
    orthophosphate = held(0.03 * antiscalant + 0.08 * make_up * drift(0.1))
    cod = held(make_up * 8 * drift(0.08) + 60 * upset["leak"], 0.1)
    dose = (1 - upset["chlorine_lost"] + 4 * upset["chlorine_overfed"]) * drift(0.08, 24)
    chlorine = lag(0.5 * dose * 24 / cod, 3)
    tds = 1.2 * (calcium + magnesium) + chloride + sulfate + 0.6 * alkalinity

    # What no one measures: the wall's temperature, the inhibitor's potency, and the life in the water.
    wall = outlet + 6 * load * drift(0.05)
    langelier = ph - saturation_ph(wall, tds, calcium, alkalinity)
    protection = antiscalant * drift(0.03, 300)
    deposit = lag(10 ** (langelier - 1.6) / (0.3 + (protection / 6) ** 2), 6)
    aggressive = (chloride / 35.453 + sulfate / 48.03) / (alkalinity / 50.04)
    corrosion = lag(np.sqrt(aggressive / 3.5) * 10 ** (0.4 * (8.3 - ph)) * (0.8 + 0.4 * chlorine) * drift(0.03), 6)
    kill = chlorine / (1 + 10 ** (ph - 8.6)) * drift(0.05) / 0.33
    growth = lag(np.sqrt(cod / 24) * 1.02 ** (outlet - 33) / (0.15 + 0.85 * kill), 4)
    biofilm = lag(np.maximum(growth - 1.5, 0), 36)
    phosphorus = 0.12 * antiscalant + orthophosphate
    discharged = np.maximum.reduce([cod / 80, chloride / 350, phosphorus / 3])

    truth = {"ph": ph, "residual_chlorine": chlorine, "turbidity": 2 * cycles + 0.05 * cod + 4 * biofilm}
    truth |= {"cycles": cycles, "antiscalant": antiscalant, "conductivity": tds / 0.67}
    truth |= {"inlet_temperature": inlet, "outlet_temperature": outlet}
    truth["exhaust_temperature"] = outlet + 4 * load * (1 + 0.05 * lag(deposit, 200) + 0.1 * biofilm)
    truth |= {"p_alkalinity": alkalinity / (1 + 10 ** (9.7 - ph)), "alkalinity": alkalinity, "cod": cod}
    truth |= {"hardness": calcium + magnesium, "calcium": calcium, "magnesium": magnesium}
    truth |= {"chloride": chloride, "sulfate": sulfate, "organic_phosphorus": 0.12 * antiscalant}
    truth |= {"orthophosphate": orthophosphate, "total_phosphorus": phosphorus}
    frame = pd.DataFrame({"time": pd.date_range(start, periods=hours, freq="h", tz="UTC")})
    for name, (_, noise) in (_ONLINE | _LAB).items():
        frame[name] = np.maximum(truth[name] + random.normal(0, noise * np.median(truth[name]), hours), 0).round(3)
    frame[list(_LAB)] = (
        frame[list(_LAB)][np.arange(hours) % 24 == _SAMPLED_AT].reindex(frame.index).shift(_REPORTED_AFTER)
    )
    return frame.assign(
        scaling=np.select([deposit > 5, deposit > 2], ["scaling", "high_risk"], "clear"),
        corrosion=np.select([corrosion > 2.5, corrosion > 1.6], ["corroding", "high_risk"], "clear"),
        biocide=np.select([lag(kill, 4) > 2.2, growth > 1.8], ["overdose", "poor_control"], "clear"),
        discharge=np.select([discharged > 1, discharged > 0.75], ["over_limit", "high_risk"], "clear"),
        slime=np.where(biofilm > 0.8, "slime", "clear"),
    )


def lab_results(run: pd.DataFrame, seed: int) -> pd.DataFrame:
    """The lab's columns as a lab file."""
    reports = run[["time", *_LAB]].dropna().rename(columns={"time": "reported_time"})
    return reports.assign(sample_time=reports["reported_time"] - pd.Timedelta(hours=_REPORTED_AFTER))


def training_files(seed: int) -> dict[str, pd.DataFrame]:
    """Eight years, since some states come only a few times a year."""
    return {"tower.parquet": simulate(8 * 365, seed, "2018-01-01")}


def live(seed: int) -> pd.DataFrame:
    return simulate(60, seed + 1_000, upset_every=5)
