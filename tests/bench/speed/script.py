"""The peer that a user would write: paho, json, a deque, one run for each message, and a Gauge."""

import json
import sys
from collections import defaultdict, deque
from itertools import cycle
from pathlib import Path

import numpy as np
import onnxruntime
import paho.mqtt.client as paho
from prometheus_client import Gauge, start_http_server


def main(job):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    loaded = [onnxruntime.InferenceSession(path, options) for path in job["models"]]
    sessions = dict(zip(job["assets"], cycle(loaded)))
    signals, labels, window = job["signals"], job["labels"], job["window"]
    windows = defaultdict(lambda: deque(maxlen=window))
    gauge = Gauge("label", "The index of the most probable label", ["asset"])

    def on_message(client, _, message):
        asset, fields = message.topic.rpartition("/")[2], json.loads(message.payload)
        rows = windows[asset]
        rows.append(np.array([fields[name] for name in signals], np.float32))
        if len(rows) == window:
            probabilities = sessions[asset].run(None, {"windows": np.array(rows)[None]})[0][0]
            best = int(probabilities.argmax())
            gauge.labels(asset).set(best)
            values = {"label": labels[best], "confidence": float(probabilities[best])}
            result = json.dumps({"asset": asset, "time": fields["time"], "values": values})
            client.publish(f"plantwatch/{asset}/state", result, job["result_qos"], retain=True)

    start_http_server(job["http"], "127.0.0.1")
    client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.max_inflight_messages_set(1000)
    client.on_connect = lambda client, *_: client.subscribe("plant/+", job["qos"])
    client.on_subscribe = lambda *_: print("ready", flush=True)
    client.on_message = on_message
    client.connect("127.0.0.1", job["broker"])
    client.loop_forever()


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
