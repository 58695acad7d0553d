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


RECIPES = {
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
