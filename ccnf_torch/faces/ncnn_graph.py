"""A network in ncnn's format: a list of layers, linked by named tensors called blobs.

Each `add_` method mirrors a torch function as this package's networks call it. It takes blob names
in place of activations, and returns the name of its output. A layer's parameters are numbered as
in https://github.com/Tencent/ncnn/wiki/operators.
"""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

FORMAT_MAGIC = 7767517
INPUT_BLOB = "input"
#: Precedes a weight, to declare it as float32.
FLOAT32_TAG = bytes(4)
#: The convolution parameter that selects a fused activation, and its value for ReLU.
ACTIVATION, RELU = 9, 1


@dataclass
class _Layer:
    type: str
    inputs: list[str]
    outputs: list[str]
    parameters: dict[int, float]


class Graph:
    """The layers and weights of a network, in the order of execution."""

    def __init__(self) -> None:
        self.output_blobs: list[str] = []
        self._layers = [_Layer("Input", [], [INPUT_BLOB], {})]
        self._weights: list[bytes] = []

    def add_convolution(
        self,
        blob: str,
        weight: Tensor,
        bias: Tensor,
        stride: tuple[int, int],
        padding: tuple[int, int],
        dilation: tuple[int, int] = (1, 1),
        groups: int = 1,
    ) -> str:
        """Add a convolution that has a bias, and is equal along both axes."""
        self._weights += [FLOAT32_TAG, _pack_floats(weight), _pack_floats(bias)]
        geometry = {1: weight.shape[3], 2: dilation[1], 3: stride[1], 4: padding[1]}
        parameters = {0: len(weight), **geometry, 5: 1, 6: weight.numel(), 7: groups}
        layer_type = "ConvolutionDepthWise" if groups > 1 else "Convolution"
        return self._add_layer(layer_type, [blob], parameters)

    def add_relu(self, blob: str) -> str:
        """Add an in-place ReLU, fused into the previous layer if that is its convolution."""
        previous = self._layers[-1]
        if previous.outputs == [blob] and previous.type.startswith("Convolution"):
            previous.parameters[ACTIVATION] = RELU
            return blob
        return self._add_layer("ReLU", [blob], {})

    def add_max_pool(self, blob: str, side: int, **_: Any) -> str:
        """Add max pooling over adjacent squares."""
        return self._add_layer("Pooling", [blob], {0: 0, 1: side, 2: side, 5: 1})

    def add_sum(self, first_blob: str, second_blob: str) -> str:
        return self._add_layer("BinaryOp", [first_blob, second_blob], {0: 0})

    def add_upsampling(self, blob: str, scale_factor: float, **_: Any) -> str:
        """Add nearest-neighbour upsampling."""
        return self._add_layer(
            "Interp", [blob], {0: 1, 1: 1.0 * scale_factor, 2: 1.0 * scale_factor}
        )

    def format_layers(self) -> str:
        """Return the text of a `.param` file."""
        layers = self._split_shared_blobs()
        lines = [f"{FORMAT_MAGIC}\n{len(layers)} {sum(len(layer.outputs) for layer in layers)}"]
        for index, layer in enumerate(layers):
            counts = f"{len(layer.inputs)} {len(layer.outputs)}"
            parameters = [f"{key}={value}" for key, value in layer.parameters.items()]
            fields = [layer.type, f"layer{index}", counts, *layer.inputs, *layer.outputs]
            lines.append(" ".join(fields + parameters))
        return "\n".join(lines) + "\n"

    def pack_weights(self) -> bytes:
        """Return the content of a `.bin` file."""
        return b"".join(self._weights)

    def _add_layer(self, layer_type: str, inputs: list[str], parameters: dict[int, Any]) -> str:
        output = f"blob{len(self._layers)}"
        self._layers.append(_Layer(layer_type, inputs, [output], parameters))
        return output

    def _split_shared_blobs(self) -> list[_Layer]:
        """Give each consumer of a blob its own alias, since ncnn frees a blob at its first use."""
        inputs = [blob for layer in self._layers for blob in layer.inputs]
        aliases: dict[str, list[str]] = {}
        layers = []
        for layer in self._layers:
            renamed = [aliases[blob].pop() if blob in aliases else blob for blob in layer.inputs]
            layers.append(_Layer(layer.type, renamed, layer.outputs, layer.parameters))
            (blob,) = layer.outputs
            if inputs.count(blob) > 1:
                aliases[blob] = [f"{blob}_{index}" for index in range(inputs.count(blob))]
                layers.append(_Layer("Split", [blob], [*aliases[blob]], {}))
        return layers


def _pack_floats(tensor: Tensor) -> bytes:
    return tensor.float().numpy(force=True).tobytes()
