"""Small networks in the shapes of well-known ones, whose layers and blocks can be recovered."""

from collections import OrderedDict

import recorder
import torch
import torch.nn.functional as F
from recorder import Call, Sample
from torch import nn


def traced(network, *shapes, training=False):
    for layer in network.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.running_mean.normal_()
            layer.running_var.uniform_(0.5, 2)
    trace = torch.jit.trace(network.train(training), arguments(shapes, 2), check_trace=False)
    return Sample(trace, [Call(*arguments(shapes, batch)) for batch in (2, 3)], traced=True)


def arguments(shapes, batch):
    return tuple(torch.randn(batch, *shape) for shape in shapes)


class ResidualBlock(nn.Module):
    def __init__(self, inputs, outputs, stride=1):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = None
        if stride > 1:
            shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(outputs))

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += x if self.downsample is None else self.downsample(x)
        return self.relu(out)


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 2, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(2)
        self.relu = nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1 = nn.Sequential(ResidualBlock(2, 2), ResidualBlock(2, 2))
        self.layer2 = nn.Sequential(ResidualBlock(2, 3, 2), ResidualBlock(3, 3))
        self.avgpool = nn.AdaptiveAvgPool2d((1, 1))
        self.fc = nn.Linear(3, 2)

    def forward(self, x):
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.avgpool(self.layer2(self.layer1(x)))
        return self.fc(x.view(x.size(0), -1))


class Flatten(nn.Module):
    def forward(self, x):
        return x.view(x.size(0), -1)


class Siamese(nn.Module):
    def __init__(self):
        super().__init__()
        self.tower = nn.Sequential(nn.Linear(3, 4), nn.PReLU(), nn.Linear(4, 2), nn.Tanh())
        self.heads = nn.ModuleList([nn.Linear(2, 1), nn.Linear(2, 1)])

    def forward(self, left, right):
        distance = (self.tower(left) - self.tower(right)).abs()
        return self.heads[0](distance), self.heads[1](F.dropout(distance, 0.5, self.training))


class Unusual(nn.Module):
    """Weights that are not used the way their layers would use them."""

    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(2)
        self.conv = nn.Conv1d(2, 2, 3, padding=1)
        self.encoder = nn.Linear(5, 3)
        self.other = nn.Linear(3, 3)

    def forward(self, x):
        x = self.conv(self.norm(x))
        x = F.conv1d(x, self.conv.weight, self.conv.bias, padding=2, dilation=2)
        code = F.linear(self.encoder(x), self.other.weight, self.encoder.bias)
        return F.linear(code, self.encoder.weight.t())


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.RNN(2, 3, nonlinearity="relu", batch_first=True)
        self.gru = nn.GRU(3, 3, bias=False, batch_first=True)
        self.lstm = nn.LSTM(3, 3, num_layers=2, dropout=0.25, batch_first=True)

    def forward(self, x):
        x, hidden = self.rnn(x)
        x, _ = self.gru(x, hidden)
        _, (_, cell) = self.lstm(x)
        return cell[-1]


def resnet():
    return traced(ResNet(), (1, 8, 8))


def sequential():
    features = nn.Sequential(
        nn.ReflectionPad2d(1),
        nn.Conv2d(1, 2, (3, 1)),
        nn.GroupNorm(1, 2),
        nn.LeakyReLU(0.2, inplace=True),
        nn.Dropout2d(0.1),
        nn.ConvTranspose2d(2, 4, 3, stride=2, output_padding=1, groups=2),
        nn.ReLU6(),
        nn.MaxPool2d(4),
    )
    network = nn.Sequential(features, Flatten(), nn.Linear(24, 3), nn.BatchNorm1d(3), nn.Softmax(1))
    return traced(network, (1, 4, 4))


def named_sequential():
    def stage(inputs, outputs):
        layers = [("conv", nn.Conv1d(inputs, outputs, 1)), ("relu", nn.ReLU())]
        return nn.Sequential(OrderedDict([*layers, ("drop", nn.Dropout(0.2))]))

    return traced(nn.Sequential(stage(1, 2), stage(2, 3)), (1, 4))


def training_trace():
    network = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2, momentum=0.25))
    return traced(network, (3,), training=True)


def gelu(x):
    return x * 0.5 * (1.0 + torch.erf(x / 2**0.5))


class Norm(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(size)), nn.Parameter(torch.randn(size))

    def forward(self, x):
        mean = x.mean(-1, keepdim=True)
        variance = (x - mean).pow(2).mean(-1, keepdim=True)
        return self.weight * ((x - mean) / torch.sqrt(variance + 1e-12)) + self.bias


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 8)
        self.dropout = nn.Dropout(0.1)

    def split(self, x):
        return x.view(x.size(0), x.size(1), 2, 4).permute(0, 2, 1, 3)

    def forward(self, x, mask):
        projections = self.query(x), self.key(x), self.value(x)
        q, k, v = map(self.split, projections)
        scores = torch.matmul(q, k.transpose(-1, -2)) / 2.0
        weights = self.dropout(F.softmax(scores + mask, dim=-1))
        context = torch.matmul(weights, v).permute(0, 2, 1, 3).contiguous()
        return context.view(context.size(0), context.size(1), 8)


class Expansion(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense = nn.Linear(8, 16)

    def forward(self, x):
        return gelu(self.dense(x))


class EncoderLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.norm1 = Heads(), Norm(8)
        self.intermediate, self.output, self.norm2 = Expansion(), nn.Linear(16, 8), Norm(8)

    def forward(self, x, mask):
        x = self.norm1(x + self.attention(x, mask))
        return self.norm2(x + self.output(self.intermediate(x)))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([EncoderLayer() for _ in range(3)])

    def forward(self, x):
        mask = (x[:, :, 0] > 1).float().unsqueeze(1).unsqueeze(2) * -10000.0
        for layer in self.layers:
            x = layer(x, mask)
        return x


class Unrolled(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTMCell(2, 3), nn.GRUCell(3, 2)

    def forward(self, x):
        state, h, outputs = None, None, []
        for t in range(6):
            state = self.lstm(x[:, t], state)
            h = self.gru(state[0], h)
            outputs.append(h)
        return torch.stack(outputs, 1), state[1]


def with_inner_results(network, *shapes):
    """Also records the sum of what each submodule gives in the first call."""
    sample, sums = traced(network, *shapes), {}
    for name, module in list(network.named_modules())[1:]:
        module.register_forward_hook(
            lambda _, __, y, name=name: sums.update({name: y.abs().sum().item()})
        )
    network(*sample.calls[0].args)
    sample.facts["inner"] = sums
    return sample


RECIPES = {
    "transformer": lambda: with_inner_results(Encoder(), (5, 8)),
    "unrolled": lambda: traced(Unrolled(), (6, 2)),
    "named_sequential": named_sequential,
    "recurrent": lambda: traced(Recurrent(), (4, 2)),
    "resnet": resnet,
    "sequential": sequential,
    "siamese": lambda: traced(Siamese(), (3,), (3,)),
    "training_trace": training_trace,
    "unusual": lambda: traced(Unusual(), (2, 5)),
}

if __name__ == "__main__":
    recorder.main(RECIPES)
