"""The MQTT source and sink, and the link to a broker that Sparkplug and the lab source use too."""
