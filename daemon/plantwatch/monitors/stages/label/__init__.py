"""From probabilities to a steady label, which may be `unknown` or blame a sensor.

A head's stages run in this order. Only `steadying` is needed; the others each need only `misfit`.

    misfit      how far the window is from the envelope of the leading label
    suspect     a failed transmitter, and the probabilities without it
    novelty     `unknown` leads where the window is far from the envelope
    guard       no transient begins while the window is like normal running
    aftermath   where labels look alike, earlier evidence counts for more
    steadying   the published label and its confidence
    drivers     the signals behind its latest change

After all the heads, `all_normal` may sum them up as yes or no.
"""
