"""One line on why a result is not good, and what to do about it."""

from plantwatch.engine.quality import Reason

# A cause and a remedy. Where the source knows more, its words take the remedy's place.
WORDS = {
    Reason.NOT_APPLICABLE: ("Not running, going by {signal}.", "Results resume when it runs."),
    Reason.LINK_DOWN: ("No link to {signal}.", "Check the device or gateway that sends it."),
    Reason.BAD_INPUT: (
        "The reading of {signal} is flagged bad, not a number, or out of range.",
        "Check the transmitter.",
    ),
    Reason.CLOCK_SKEW: (
        "The timestamps of {signal} are ahead, or run backwards.",
        "Set the sender's clock, or run plantwatch check --connect.",
    ),
    Reason.FROZEN: ("The reading of {signal} has stopped changing.", "Check for a stuck transmitter or a held tag."),
    Reason.STALE: ("No fresh sample of {signal}.", "Check that it is still sent, or raise its max_age."),
    Reason.TEMPERATURE_CROSS: (
        "These four temperatures cannot occur in this exchanger.",
        "Check for swapped or drifting sensors.",
    ),
    Reason.HEAT_IMBALANCE: ("The hot and cold duties disagree.", "Check the flow meters, and for an open bypass."),
    Reason.EXPIRED: ("No new result came in time.", "Check this machine's load and clock, and the log."),
    Reason.MODEL_ERROR: ("The model failed, or gave no finite number.", "See the log, and check the inputs' units."),
    Reason.WARMING_UP: ("Filling its window.", "Wait, or fill it from history with plantwatch seed."),
    Reason.GAP: ("Too much of {signal} is missing from the window.", "It clears as fresh samples fill the window."),
    Reason.NO_BASELINE: (
        "It cannot alarm yet: what is normal for this machine is not known.",
        "Wait for its baseline to end, give it one in parameters.baselines, or train on its history.",
    ),
    Reason.SUSPECT_SENSOR: (
        "A failed transmitter for {signal} would explain this.",
        "Compare it with a second reading.",
    ),
    Reason.SUDDEN_LOSS: (
        "Heat transfer fell too fast for fouling, which is estimated from before.",
        "Check for an open bypass, a blockage or a failed sensor.",
    ),
    Reason.STUCK: (
        "The reading of {signal} has kept one value for far longer than it ever did.",
        "Check for a stuck transmitter or a held tag. If this is normal, set its frozen_after.",
    ),
    Reason.FILLED: ("A short gap in {signal} was bridged with its last value.", "It clears as the window moves on."),
    Reason.UNCERTAIN_INPUT: ("The source flags {signal} as uncertain.", "Check the tag's status there."),
    Reason.OUT_OF_TRAINING_RANGE: (
        "The reading of {signal} is far outside the training data.",
        "Check its unit and transmitter; retrain if this is normal running.",
    ),
    Reason.LATE: ("Samples of {signal} keep missing their ticks.", "Run plantwatch check --connect for advice."),
    Reason.LAB_OUTLIER: (
        "The newest result for {signal} is far from the last two, so the one before is used.",
        "Correct it if it was mistyped. A second result like it is believed.",
    ),
    Reason.NOT_LEARNT: (
        "Fouling is not yet known at these flows and temperatures.",
        "It clears once the clean period and some changes of load were seen; plantwatch seed gives it those.",
    ),
    Reason.LAB_OVERDUE: ("The lab result for {signal} is overdue.", "Enter one with plantwatch lab add."),
}


def why(reason: Reason, signal: str | None, known: str | None = None) -> str:
    cause, remedy = WORDS[reason]
    if reason == Reason.NOT_APPLICABLE and not signal:
        cause = "Not running."
    if reason == Reason.WARMING_UP and signal:
        cause = "No sample of {signal} yet."
        remedy = "If this lasts, check its address with plantwatch check --connect."
    return cause.format(signal=f'"{signal}"' if signal else "an input") + f" {known or remedy}"
