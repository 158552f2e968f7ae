"""A model's task names the stages that turn its output into published values."""

TASKS = {
    "classify": "plantwatch.monitors.tasks.classify:Classify",
    "forecast": "plantwatch.monitors.tasks.forecast:Forecast",
    "health": "plantwatch.monitors.tasks.health:Health",
    "regimes": "plantwatch.monitors.tasks.regimes:Regimes",
    "soft_sensor": "plantwatch.monitors.tasks.soft_sensor:SoftSensor",
}
