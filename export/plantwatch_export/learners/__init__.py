"""A learner is the training side of a task."""

LEARNERS = {
    "classify": "plantwatch_export.learners.classify.learner:ClassifyLearner",
    "forecast": "plantwatch_export.learners.forecast.learner:ForecastLearner",
    "health": "plantwatch_export.learners.health.learner:HealthLearner",
    "regimes": "plantwatch_export.learners.regimes.learner:RegimesLearner",
    "soft_sensor": "plantwatch_export.learners.soft_sensor.learner:SoftSensorLearner",
}
