"""Sources turn a protocol into samples, and sinks carry results out. Each protocol is a folder.

A kind is imported only when a config names it, so an unused protocol costs no memory.
"""

SOURCES = {
    "lab": "plantwatch.connectors.lab.source:LabSettings",
    "mqtt": "plantwatch.connectors.mqtt.source:MqttSettings",
    "opcua": "plantwatch.connectors.opcua.source:OpcUaSettings",
    "sparkplug": "plantwatch.connectors.sparkplug.source:SparkplugSettings",
}
SINKS = {
    "mqtt": "plantwatch.connectors.mqtt.sink:MqttSinkSettings",
    "opcua": "plantwatch.connectors.opcua.sink:OpcUaSinkSettings",
    "sparkplug": "plantwatch.connectors.sparkplug.sink:SparkplugSinkSettings",
}
