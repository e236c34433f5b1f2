"""PyTorch twins of VGG16, MobileNetV2, ResNet-18, DINOv2 and DeepFM. The first two have torchvision's names."""

from itertools import pairwise

import torch
from torch import nn

VGG_PLAN = (64, 64, 0, 128, 128, 0, 256, 256, 256, 0, 512, 512, 512, 0, 512, 512, 512, 0)  # 0 is a max-pool
MOBILENET_PLAN = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


class Vgg16(nn.Module):
    def __init__(
        self, classes: int, size: int, *, batch_norm: bool = True, bias: bool = False, shrink: int = 1
    ) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        inputs, hidden = 3, 4096 // shrink**2
        for outputs in (channels // shrink for channels in VGG_PLAN):
            if not outputs:
                layers.append(nn.MaxPool2d(2))
                continue
            layers.append(nn.Conv2d(inputs, outputs, 3, padding=1, bias=bias))
            layers += [nn.BatchNorm2d(outputs), nn.ReLU(True)] if batch_norm else [nn.ReLU(True)]
            inputs = outputs
        self.features = nn.Sequential(*layers)
        self.classifier = nn.Sequential(
            nn.Linear(inputs * (size // 32) ** 2, hidden),
            nn.ReLU(True),
            nn.Dropout(0.5),
            nn.Linear(hidden, hidden),
            nn.ReLU(True),
            nn.Dropout(0.5),
            nn.Linear(hidden, classes),
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.features(images).flatten(1))


def unit(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU6(True))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, expansion: int, stride: int) -> None:
        super().__init__()
        wide = inputs * expansion
        expand = [unit(inputs, wide, 1)] if expansion > 1 else []
        self.conv = nn.Sequential(*expand, unit(wide, wide, 3, stride, wide), *unit(wide, outputs, 1)[:2])
        self.skips = stride == 1 and inputs == outputs

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return maps + self.conv(maps) if self.skips else self.conv(maps)


class MobileNetV2(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [unit(3, 32, 3, 2)]
        inputs = 32
        for expansion, outputs, count, stride in MOBILENET_PLAN:
            for number in range(count):
                layers.append(Block(inputs, outputs, expansion, 1 if number else stride))
                inputs = outputs
        self.features = nn.Sequential(*layers, unit(inputs, 1280, 1))
        self.classifier = nn.Sequential(nn.Dropout(0.2), nn.Linear(1280, classes))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.features(images).mean((2, 3)))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        first, second = unit(inputs, outputs, 3, stride)[:2], unit(outputs, outputs, 3)[:2]
        self.change = nn.Sequential(*first, nn.ReLU(True), *second)
        self.skip = unit(inputs, outputs, 1, stride)[:2] if stride > 1 else nn.Identity()

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return self.change(maps).add_(self.skip(maps)).relu_()


def resnet18(classes: int) -> nn.Module:
    widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
    blocks = [Residual(inputs, outputs, outputs // inputs) for inputs, outputs in pairwise(widths)]
    stem = *unit(3, 64, 7, 2)[:2], nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, classes))


class Dinov2(nn.Module):
    def __init__(self, weights: str, classes: int) -> None:
        from transformers import AutoModel

        super().__init__()
        self.backbone = AutoModel.from_pretrained(weights)
        self.classifier = nn.Linear(self.backbone.config.hidden_size, classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.backbone(images).pooler_output)


class DeepFm(nn.Module):
    def __init__(self, fields: int, vocab: int, width: int, tower: tuple[int, ...]) -> None:
        super().__init__()
        self.linear = nn.Parameter(0.01 * torch.randn(vocab, 1))
        self.embeddings = nn.Parameter(0.01 * torch.randn(vocab, width))
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise((fields * width, *tower, 1)):
            layers += [nn.Identity(), nn.Linear(inputs, outputs), nn.ReLU()]
        self.tower = nn.Sequential(*layers[:-1])

    def forward(self, ids: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        vectors = nn.functional.embedding(ids, self.embeddings) * values[..., None]
        first_order = (nn.functional.embedding(ids, self.linear)[..., 0] * values).sum(1)
        second_order = (vectors.sum(1) ** 2 - (vectors**2).sum(1)).sum(1) / 2
        return first_order + second_order + self.tower(vectors.flatten(1))[:, 0]
