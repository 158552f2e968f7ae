"""Lab results from MQTT and files. Training and replay read them with this code too."""
