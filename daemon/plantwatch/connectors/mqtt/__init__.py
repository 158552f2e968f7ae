"""The parts that the MQTT and Sparkplug sources and sinks share."""
