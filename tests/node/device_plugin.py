"""A device plugin that offers GPUs which do not exist. It tells a container its devices as NVIDIA's does."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

FOLDER = "/var/lib/kubelet/device-plugins"
_SOCKET = "gpus.sock"


def _field(number, content):
    """Each field used here is a string or a message of under 16 KiB, so protobuf's compiler is not needed."""
    content = content.encode() if isinstance(content, str) else content
    size = len(content)
    return bytes([number << 3 | 2, *([size] if size < 128 else [size & 127 | 128, size >> 7])]) + content


def _fields(message):
    while message:
        start, size = (2, message[1]) if message[1] < 128 else (3, message[1] & 127 | message[2] << 7)
        yield message[start : start + size]
        message = message[start + size :]


def serve(resource, count):
    def list_and_watch(_request, context):
        closed = threading.Event()
        context.add_callback(closed.set)
        yield b"".join(_field(1, _field(1, f"gpu-{index}") + _field(2, "Healthy")) for index in range(count))
        closed.wait()

    def allocate(request, _context):
        variables = (_field(1, "NVIDIA_VISIBLE_DEVICES") + _field(2, b",".join(_fields(c))) for c in _fields(request))
        return b"".join(_field(1, _field(1, each)) for each in variables)

    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda _request, _context: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
    server.add_insecure_port(f"unix://{FOLDER}/{_SOCKET}")
    server.start()
    # The kubelet refuses the default authority, which is the socket's path.
    with grpc.insecure_channel(f"unix://{FOLDER}/kubelet.sock", [("grpc.default_authority", "localhost")]) as channel:
        register = channel.unary_unary("/v1beta1.Registration/Register")
        register(_field(1, "v1beta1") + _field(2, _SOCKET) + _field(3, resource), wait_for_ready=True)
    server.wait_for_termination()


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
