"""Limiting the rate at which brokers accept a client's records."""

import socket
import struct

from harness.processes import LOOPBACK
from harness.waiting import DEFAULT_TIMEOUT

ALTER_CLIENT_QUOTAS = 49


def _encode_string(text: str) -> bytes:
    return struct.pack(">h", len(text.encode())) + text.encode()


def set_producer_quota(port: int, entity_type: str, name: str, bytes_per_second: int | None) -> None:
    """Set producer_byte_rate, which each broker applies separately. None removes it.

    port is a running broker's, and entity_type is "user" or "client-id". librdkafka lacks this request, and
    Kafka's own tool takes seconds to start.
    """
    one_element = struct.pack(">i", 1)
    entity = one_element + _encode_string(entity_type) + _encode_string(name)
    operation = _encode_string("producer_byte_rate") + struct.pack(
        ">d?", bytes_per_second or 0, bytes_per_second is None
    )
    header = struct.pack(">hhih", ALTER_CLIENT_QUOTAS, 0, 1, 0)
    validate_only = b"\0"
    request = header + one_element + entity + one_element + operation + validate_only

    # The size, the correlation id, the throttle time, the number of entries, and the first one's error code.
    response_start = struct.Struct(">iiiih")
    with socket.create_connection((LOOPBACK, port), DEFAULT_TIMEOUT) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        response = connection.recv(response_start.size, socket.MSG_WAITALL)
    if len(response) < response_start.size:
        raise ConnectionError("the broker did not respond to AlterClientQuotas")
    if error_code := response_start.unpack(response)[-1]:
        raise ConnectionError(f"AlterClientQuotas failed with error code {error_code}")
