"""The Java reference libraries for Avro and CloudEvents, as consumers use them."""

import json
from pathlib import Path
from typing import Any

from harness import maven
from harness.kafka_cluster import QUICK_JVM
from harness.processes import run

LIBRARIES = [
    "org.apache.avro:avro:1.12.2",
    "io.cloudevents:cloudevents-json-jackson:5.1.0",
    "io.cloudevents:cloudevents-kafka:4.0.1",
]


def read_in_java(library: str, requests: list[dict[str, Any]]) -> list[Any]:
    """Decode each request's "value", which is bytes. A failure gives {"$error": message}.

    For "avro" a request also has the schemas "writer" and "reader", and "fast" to choose between the library's
    two decoders. For "cloudevents" it has "headers".
    """
    program = Path(__file__).with_name("JavaReaders.java")
    lines = "".join(json.dumps(request | {"value": request["value"].hex()}) + "\n" for request in requests)
    output = run(
        ["java", *QUICK_JVM, "-cp", maven.build_classpath(LIBRARIES), program, library], input=lines
    ).stdout
    return [json.loads(line) for line in output.splitlines()]
