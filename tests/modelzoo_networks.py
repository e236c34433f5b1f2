"""Small networks in the styles of MindSpore's ModelZoo, each with three shapes of a row."""

from mindspore import Parameter, Tensor, float32, int32, nn, ops


class UNet(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first, self.middle, self.last = (
            nn.SequentialCell(nn.Conv2d(inputs, outputs, 3), nn.GroupNorm(2, outputs), nn.ReLU())
            for inputs, outputs in ((3, 4), (4, 8), (8, 4))
        )
        self.up = nn.Conv2dTranspose(8, 4, 2, stride=2, has_bias=True)

    def construct(self, x):
        skip = self.first(x)
        return self.last(ops.cat((self.up(self.middle(ops.max_pool2d(skip, 2))), skip), 1))


class DeepLab(nn.Cell):
    def __init__(self):
        super().__init__()
        self.stem = nn.SequentialCell(nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.MaxPool2d(3, 2, "same"))
        self.branches = nn.CellList([nn.Conv2d(4, 2, 3, 1, "pad", rate, rate) for rate in (1, 2)])
        self.head = nn.SequentialCell(nn.Conv2d(8, 3, 1), nn.Dropout(p=0.3), nn.LogSoftmax(1))
        self.concat, self.mean, self.shape = ops.Concat(1), ops.ReduceMean(True), ops.Shape()

    def construct(self, x):
        maps = self.stem(x)
        size = self.shape(maps)
        pooled = ops.ResizeNearestNeighbor((size[2], size[3]), True)(self.mean(maps, (2, 3)))
        logits = self.head(self.concat((self.branches[0](maps), self.branches[1](maps), pooled)))
        return ops.interpolate(logits, x.shape[2:], mode="bilinear", align_corners=True)


class YoloNeck(nn.Cell):
    def __init__(self):
        super().__init__()
        self.stem, self.down, self.head = nn.Conv2d(12, 4, 1), nn.Conv2d(4, 4, 3, 2), nn.Conv2d(8, 12, 1)
        self.concat, self.transpose = ops.Concat(1), ops.Transpose()
        self.anchors = Tensor([[1.0, 2.0], [3.0, 1.5]])

    def construct(self, x):
        focus = self.concat((x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]))
        fine = ops.silu(self.stem(focus))
        coarse = ops.interpolate(ops.leaky_relu(self.down(fine), 0.1), fine.shape[2:])
        rows, _, height, width = fine.shape
        found = self.head(self.concat((fine, coarse))).reshape(rows, 2, 6, height, width)
        found = self.transpose(found, (0, 3, 4, 1, 2))
        across = (ops.sigmoid(found[..., :1]) + ops.arange(width).astype(float32).reshape(1, 1, -1, 1, 1)) / width
        return ops.concat((across, ops.exp(found[..., 2:4]) * self.anchors), -1)


class Generator(nn.Cell):
    def __init__(self):
        super().__init__()
        pad = nn.Pad(((0, 0), (0, 0), (1, 1), (1, 1)), "REFLECT")
        self.body = nn.SequentialCell(pad, nn.Conv2d(3, 3, 3, pad_mode="valid"), nn.BatchNorm2d(3), nn.PReLU(3))
        self.wide, self.shuffle = nn.Conv2d(3, 8, 3), ops.DepthToSpace(2)
        self.up = nn.SequentialCell(nn.ELU(), nn.Conv2dTranspose(2, 3, 4, 2, "pad", 1), nn.Tanh())

    def construct(self, x):
        return self.up(self.shuffle(self.wide(self.body(x) + x)))


class ShuffleNet(nn.Cell):
    def __init__(self):
        super().__init__()
        self.stem, self.branch = nn.Conv2d(3, 8, 3, 2), nn.Conv2d(4, 4, 3, group=4)
        self.head = nn.SequentialCell(nn.HSwish(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dense(8, 2))
        self.split, self.reshape = ops.Split(1, 2), ops.Reshape()

    def construct(self, x):
        left, right = self.split(self.stem(x))
        both = ops.Concat(1)((left, self.branch(right)))
        rows, channels, height, width = both.shape
        mixed = ops.Transpose()(self.reshape(both, (rows, 2, channels // 2, height, width)), (0, 2, 1, 3, 4))
        return self.head(self.reshape(mixed, (rows, channels, height, width)))


class ResNet3d(nn.Cell):
    def __init__(self):
        super().__init__()
        self.stem = nn.SequentialCell(nn.Conv3d(1, 4, 3, (1, 2, 2)), nn.BatchNorm3d(4), nn.ReLU())
        self.block, self.pool = nn.Conv3d(4, 4, 3, has_bias=True), ops.MaxPool3D(3, 2, "same")
        self.up = nn.Conv3dTranspose(4, 2, 2, 2)

    def construct(self, x):
        maps = self.pool(self.stem(x.expand_dims(1)))
        return self.up(self.block(maps) + maps).mean((2, 3, 4))


class TextCnn(nn.Cell):
    def __init__(self):
        super().__init__()
        self.convolutions = nn.CellList([nn.Conv2d(1, 3, (width, 6), pad_mode="valid") for width in (2, 3)])
        self.lines = nn.SequentialCell(nn.Conv1d(6, 3, 3), nn.AdaptiveMaxPool1d(1), nn.Flatten())
        self.largest, self.head = ops.ReduceMax(), nn.Dense(9, 2)

    def construct(self, x):
        pooled = [self.largest(convolve(ops.ExpandDims()(x, 1)), (2, 3)) for convolve in self.convolutions]
        return self.head(ops.concat((pooled[0], pooled[1], self.lines(x.swapaxes(1, 2))), 1))


class GraphConvolution(nn.Cell):
    """ST-GCN's block over (batch, time, 6 joints), and then attention over time."""

    def __init__(self):
        super().__init__()
        self.gated, self.edges = nn.Conv2d(1, 4, (3, 1)), Parameter(ops.eye(6) + 0.1)
        self.norm, self.scores = nn.LayerNorm((12,)), ops.BatchMatMul(transpose_b=True)

    def construct(self, x):
        maps = self.gated(x[:, None])
        mixed = ops.matmul(maps[:, :2] * ops.sigmoid(maps[:, 2:]), self.edges)
        steps = self.norm(mixed.permute(0, 2, 1, 3).reshape(x.shape[0], -1, 12))
        return ops.BatchMatMul()(ops.Softmax()(self.scores(steps, steps) / 12**0.5), steps)


class WideAndDeep(nn.Cell):
    def __init__(self):
        super().__init__()
        self.wide, self.deep = (nn.EmbeddingLookup(6, width, target="DEVICE", sparse=False) for width in (1, 4))
        self.head, self.sum = nn.Dense(4, 1), ops.ReduceSum()

    def construct(self, x):
        ids, values = x.argmax(2).astype(int32), x[:, :, :1]
        vectors = self.deep(ids) * values
        crossed = ops.Square()(self.sum(vectors, 1)) - self.sum(ops.Square()(vectors), 1)
        return ops.Sigmoid()(self.sum(self.wide(ids) * values, 1) + self.head(crossed))


class BiLstm(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layers = nn.LSTM(6, 4, batch_first=True, bidirectional=True)

    def construct(self, x):
        lengths = x[:, :, 0].argmax(1).astype(int32) + 1
        outputs, (hidden, cell) = self.layers(x, None, lengths)
        last = outputs[ops.arange(x.shape[0]), lengths - 1] + ops.cat((hidden[0] + cell[1], hidden[1] - cell[0]), 1)
        return outputs + last[:, None]


class Gru(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layers = nn.GRU(6, 4, batch_first=True)

    def construct(self, x):
        outputs, last = self.layers(x, None, x[:, :, 0].argmax(1).astype(int32) + 1)
        return outputs + last[0][:, None]


def transformer():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(6, 2, 8, batch_first=True), 1)


IMAGES, STEPS = [(3, 8, 12), (3, 12, 4), (3, 16, 10)], [(7, 6), (4, 6), (10, 6)]
SHAPES = dict.fromkeys((UNet, DeepLab, YoloNeck, Generator, ShuffleNet), IMAGES)
SHAPES |= {ResNet3d: [(3, 8, 12), (5, 12, 4), (4, 9, 10)]}
SHAPES |= dict.fromkeys((TextCnn, GraphConvolution, WideAndDeep, BiLstm, Gru, transformer), STEPS)
