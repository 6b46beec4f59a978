"""The network of MediaPipe's Face Mesh with attention (Grishchenko et al., 2020).

The layers' attribute names are the keys in `mesh.safetensors`, and `scripts/convert_weights.py`
relies on the order in which they are declared.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample, max_pool2d, normalize, pad

INPUT_SIZE = 192
VERTEX_COUNT = 468
#: Input pixels per cell of the feature map that the attention heads sample.
FEATURE_STRIDE = 4
FEATURE_SIDE = INPUT_SIZE // FEATURE_STRIDE
#: The side of a region's patch, in cells.
PATCH_SIDE = 16
#: The size of a region's patch, as a multiple of the extent of the region's coarse vertices.
PATCH_SCALE = 1.5
#: The padding on the right and below that equals TensorFlow's "same" for a 3x3 kernel at stride 2.
SAME_PADDING = (0, 1, 0, 1)


class Block(nn.Module):
    """A depthwise separable residual convolution. It can add channels only if `downsample`."""

    def __init__(self, in_channels: int, out_channels: int, downsample: bool = False) -> None:
        super().__init__()
        self.downsample = downsample
        stride, padding = (2, 0) if downsample else (1, 1)
        self.depthwise = nn.Conv2d(in_channels, in_channels, 3, stride, padding, groups=in_channels)
        self.pointwise = nn.Conv2d(in_channels, out_channels, 1)
        self.activation = nn.PReLU(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        if not self.downsample:
            return self.activation(self.pointwise(self.depthwise(x)).add_(x))
        y = self.pointwise(self.depthwise(pad(x, SAME_PADDING)))
        # The downsampled residual may have fewer channels, so it is added to the first ones.
        y[:, : x.shape[1]] += max_pool2d(x, 2)
        return self.activation(y)


def _build_block_pair(channels: int) -> list[nn.Module]:
    return [Block(channels, channels), Block(channels, channels)]


def _build_stage(in_channels: int, out_channels: int) -> list[nn.Module]:
    return [Block(in_channels, out_channels, downsample=True), *_build_block_pair(out_channels)]


def _build_bottleneck() -> list[nn.Module]:
    return [nn.Conv2d(128, 32, 1), nn.PReLU(32), Block(32, 32)]


class Region(nn.Module):
    """An attention head, which samples the lips or an eye from the feature map and refines them.

    The line between the two `corners` vertices is the patch's x axis. The `vertices` buffer holds
    the indices of the refined vertices, and is loaded with the weights.
    """

    vertices: Tensor

    def __init__(self, vertex_count: int, corners: tuple[int, int]) -> None:
        super().__init__()
        self.corners = corners
        self.layers = nn.Sequential(
            *_build_block_pair(32),
            *_build_stage(32, 64),
            *_build_stage(64, 128),
            *_build_stage(128, 128),
            *_build_bottleneck(),
            nn.Conv2d(32, 2 * vertex_count, 2),
        )
        self.register_buffer("vertices", torch.zeros(vertex_count, dtype=torch.long))

    def forward(self, features: Tensor, mesh: Tensor) -> Tensor:
        """Return the region's (batch, vertices, 2) refined vertices.

        `features` is (batch, 32, 48, 48), and `mesh` is the (batch, 468, 2) coarse mesh. All
        vertices are in input pixels.
        """
        centre, axes = self._compute_patch_frame(mesh / FEATURE_STRIDE)
        patch = _sample_patch(features, centre, axes)
        refined = self.layers(patch.contiguous(memory_format=torch.channels_last))
        offsets = refined.reshape(len(mesh), -1, 2) / FEATURE_STRIDE - PATCH_SIDE // 2
        return FEATURE_STRIDE * (offsets @ axes + centre)

    def _compute_patch_frame(self, mesh: Tensor) -> tuple[Tensor, Tensor]:
        """Fit a patch around the region's vertices, rotated so that `corners` are level.

        Returns its (batch, 1, 2) centre and (batch, 2, 2) column and row steps, in `mesh` units.
        """
        left, right = self.corners
        cos, sin = normalize(mesh[:, right] - mesh[:, left]).unbind(1)
        rotation = torch.stack([cos, sin, -sin, cos], 1).view(-1, 2, 2)
        low, high = (mesh[:, self.vertices] @ rotation.mT).aminmax(dim=1, keepdim=True)
        centre = (low + high) / 2 @ rotation
        cell_size = PATCH_SCALE / PATCH_SIDE * (high - low)
        return centre, cell_size.mT * rotation


def _sample_patch(features: Tensor, centre: Tensor, axes: Tensor) -> Tensor:
    """Return (batch, channels, 16, 16) samples of the feature map, with zeros outside it."""
    steps = torch.arange(PATCH_SIDE, device=centre.device) - (PATCH_SIDE - 1) / 2
    offsets = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), 2).view(-1, 2)
    grid = (offsets @ axes + centre).view(-1, PATCH_SIDE, PATCH_SIDE, 2)
    is_inside = ((grid >= 0.5) & (grid <= FEATURE_SIDE - 0.5)).all(3)[:, None]
    return grid_sample(features, grid / (FEATURE_SIDE / 2) - 1, align_corners=False) * is_inside


class FaceMesh(nn.Module):
    """The Face Mesh network, with heads for the lips and the eyes but not for the irises."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.ZeroPad2d(SAME_PADDING),
            nn.Conv2d(3, 16, 3, stride=2),
            nn.PReLU(16),
            *_build_block_pair(16),
            Block(16, 32, downsample=True),
        )
        self.body = nn.Sequential(
            *_build_block_pair(32),
            *_build_stage(32, 64),
            *_build_stage(64, 128),
            *_build_stage(128, 128),
            *_build_stage(128, 128),
            *_build_bottleneck(),
        )
        self.coarse = nn.Conv2d(32, 3 * VERTEX_COUNT, 3)
        self.presence = nn.Conv2d(32, 1, 3)
        lips = Region(vertex_count=80, corners=(61, 291))
        left_eye = Region(vertex_count=71, corners=(33, 133))
        right_eye = Region(vertex_count=71, corners=(362, 263))
        self.regions = nn.ModuleList([lips, left_eye, right_eye])

    def forward(self, images: Tensor, refine: bool = True) -> tuple[Tensor, Tensor]:
        """Return the (batch, 468, 2) vertices in pixels, and the (batch,) face logit.

        `images` is (batch, 3, 192, 192) RGB from 0 to 1. `refine` enables the attention heads.
        """
        features = self.stem(images)
        embedding = self.body(features)
        coarse = self.coarse(embedding).reshape(-1, VERTEX_COUNT, 3)[..., :2]
        mesh = coarse.clone()
        if refine:
            for region in self.regions:
                mesh[:, region.vertices] = region(features, coarse)
        return mesh, self.presence(embedding).flatten()
