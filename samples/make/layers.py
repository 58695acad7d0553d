"""The layers of torch.nn, scripted and traced, for torch 1.5 and later."""

from collections import OrderedDict
from functools import partial

import recorder
import torch
import torch.nn.functional as F
from recorder import Call, Sample
from torch import nn

# Each group takes inputs of one shape. A layer that a release lacks is left out.
GROUPS = {
    "convolutions": (
        (2, 4, 5, 5),
        """
        Conv2d(4, 2, 3, stride=(2, 1), padding=1, groups=2, bias=False)
        Conv2d(4, 1, 3, padding=(1, 2), padding_mode='reflect')
        Conv2d(4, 1, 3, padding=1, padding_mode='circular')
        Conv2d(4, 1, 3, padding='same', dilation=2)
        Conv2d(4, 1, 2, padding='same', padding_mode='replicate')
        ConvTranspose2d(4, 1, 3, stride=2, output_padding=1)
        BatchNorm2d(4, eps=0.01, momentum=0.25)
        BatchNorm2d(4, momentum=None)
        BatchNorm2d(4, track_running_stats=False)
        InstanceNorm2d(4)
        InstanceNorm2d(4, affine=True, track_running_stats=True)
        GroupNorm(2, 4)
        GroupNorm(2, 4, affine=False)
        """,
    ),
    "resampling": (
        (1, 4, 4, 4),
        """
        Upsample(scale_factor=2.0)
        Upsample(scale_factor=(1.5, 2.0), mode='bilinear', align_corners=True)
        Upsample(size=(3, 5), mode='bicubic', align_corners=False)
        UpsamplingNearest2d(scale_factor=2.0)
        MaxPool2d(3, stride=2, padding=1)
        AvgPool2d(2, divisor_override=3)
        AdaptiveAvgPool2d((1, 2))
        AdaptiveAvgPool2d(1)
        AdaptiveMaxPool2d(2)
        PixelShuffle(2)
        PixelUnshuffle(2)
        ZeroPad2d(1)
        ConstantPad2d((0, 1, 2, 0), 0.5)
        ReflectionPad2d(1)
        Dropout2d(p=0.25)
        Flatten()
        Unfold(2)
        """,
    ),
    "activations": (
        (2, 4),
        """
        Identity()
        ReLU()
        ReLU6()
        LeakyReLU(0.2)
        PReLU(4)
        ELU(alpha=0.5)
        GELU()
        GELU(approximate='tanh')
        SiLU()
        Mish()
        Hardswish()
        Hardsigmoid()
        Hardtanh(-2.0, 2.0)
        Sigmoid()
        Tanh()
        Softplus()
        Softmax(dim=1)
        LogSoftmax(dim=-1)
        Dropout(p=0.25)
        AlphaDropout(p=0.25)
        """,
    ),
    "sequences": (
        (2, 4, 3),
        """
        Linear(3, 2)
        Linear(3, 2, bias=False)
        Conv1d(4, 2, 2)
        BatchNorm1d(4, affine=False)
        InstanceNorm1d(4, affine=True)
        LayerNorm(3, eps=0.01)
        LayerNorm((4, 3), elementwise_affine=False)
        LayerNorm(3, bias=False)
        RMSNorm(3)
        MaxPool1d(2)
        AvgPool1d(2)
        Upsample(scale_factor=2.0, mode='linear', align_corners=False)
        """,
    ),
}


def build(text):
    try:
        layer = eval(text, vars(nn).copy())
        layer(torch.ones(next(shape for shape, texts in GROUPS.values() if text in texts)))
    except (AssertionError, NameError, TypeError, RuntimeError):
        return None
    for tensor in layer.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    return layer


class Each(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        results = []
        for layer in self.layers:
            results.append(layer(x).flatten())
        return torch.cat(results)


def saved(how, network, *args, **facts):
    if how == "trace":
        module = torch.jit.trace(network.eval(), args, check_trace=False)
    else:
        module = torch.jit.script(network.train(how == "training"))
    return Sample(module, [Call(*args)] * (1 + (how == "training")), **facts)


def group(name, how):
    shape, texts = GROUPS[name]
    layers = {text: build(text) for text in map(str.strip, texts.strip().splitlines())}
    layers = {text: layer for text, layer in layers.items() if layer is not None}
    return saved(how, Each(layers.values()), torch.randn(shape), layers=list(layers))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(5, 3, padding_idx=0)
        self.lstm = nn.LSTM(3, 2, num_layers=2, batch_first=True, dropout=0.25)
        self.gru = nn.GRU(2, 2, bidirectional=True, bias=False)
        self.rnn = nn.RNN(4, 2, nonlinearity="relu") if recorder.VERSION >= (1, 12) else None
        self.lstm_cell = nn.LSTMCell(3, 2)
        self.gru_cell = nn.GRUCell(3, 2)
        self.rnn_cell = nn.RNNCell(3, 2, bias=False)

    def forward(self, ids):
        x = self.words(ids)
        y, state = self.lstm(x)
        y, _ = self.gru(y)
        if self.rnn is not None:
            y, _ = self.rnn(y)
        h, c = self.lstm_cell(x[0], self.lstm_cell(x[1]))
        return y, state[1], c, self.gru_cell(x[0], h), self.rnn_cell(x[0])


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(4, 2, dropout=0.25)

    def forward(self, x, memory, mask):
        return self.attention(x, memory, memory, attn_mask=mask)[0]


class Doubled(nn.Conv1d):
    def forward(self, x):
        return F.conv1d(x, self.weight * 2, self.bias)


def shifted(self, x):
    return F.relu(x) + 1 if x.size(0) > 2 else F.relu(x)


def drops_always(self, x):
    return F.dropout(x, 1.0, not self.training)


def impostors():
    """Classes that bear the names of torch's, and compute something else."""
    nn.ReLU.forward, nn.Dropout.forward = shifted, drops_always
    network = Each([Doubled(2, 2, 1), nn.ReLU(), nn.Dropout(), nn.Tanh()])
    return saved("script", network, torch.randn(3, 2, 2))


def zero_attention():
    network = Attention()
    network.attention.add_zero_attn = True
    return saved("script", network, torch.randn(3, 2, 4), torch.randn(5, 2, 4), torch.randn(3, 5))


class Containers(nn.Module):
    def __init__(self):
        super().__init__()
        self.named = nn.Sequential(
            OrderedDict(fc=nn.Linear(2, 2), skip=nn.Identity(), act=nn.Tanh())
        )
        self.iterated = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
        self.heads = nn.ModuleDict(OrderedDict(a=nn.Linear(2, 2), b=nn.Sigmoid()))
        self.scales = nn.ParameterList([nn.Parameter(torch.randn(2)) for _ in range(2)])
        self.nothing = nn.Sequential()

    def forward(self, x):
        x = self.nothing(self.named(x))
        for layer in self.iterated:
            x = x + layer(x)
        for head in self.heads.values():
            x = head(x)
        return x


NETWORKS = {
    "recurrent": lambda how: saved(how, Recurrent(), torch.randint(5, (2, 3))),
    "attention": lambda how: saved(
        how, Attention(), torch.randn(3, 2, 4), torch.randn(5, 2, 4), torch.randn(3, 5)
    ),
    "containers": lambda how: saved(how, Containers(), torch.randn(3, 2)),
    **{name: partial(group, name) for name in GROUPS},
}
RECIPES = {
    **{f"{x}_{how}": partial(NETWORKS[x], how) for x in NETWORKS for how in ("script", "trace")},
    "convolutions_training": partial(group, "convolutions", "training"),
    "impostors": impostors,
    "zero_attention": zero_attention,
}

if __name__ == "__main__":
    recorder.main(RECIPES)
