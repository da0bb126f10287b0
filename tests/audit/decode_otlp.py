"""Prints OTLP export requests as JSON, decoded by OpenTelemetry's own package."""

import json
import sys
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

requests = []
for name in sys.argv[1:]:
    request = ExportLogsServiceRequest.FromString(Path(name).read_bytes())
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size, "a field is not in the schema"
    requests.append(MessageToDict(request))
print(json.dumps(requests))
