"""Monitors that need no training: arithmetic on each tick's row."""

CALCULATORS = {
    "calendar": "plantwatch.monitors.calculators.calendar:Calendar",
    "carbon_loss": "plantwatch.monitors.calculators.carbon_loss:CarbonLoss",
    "cooling_water": "plantwatch.monitors.calculators.water.task:CoolingWater",
    "heat_exchanger": "plantwatch.monitors.calculators.exchanger.task:HeatExchanger",
}
