"""Models with state, branches, loops and gradients, whose calls take different paths."""

from typing import Dict, List, Optional, Tuple

import torch
from recorder import Call, Sample, main
from torch import Tensor, nn
from torch.nn.utils import rnn

RECIPES = {}


def recorded(calls, **facts):
    """`calls` gives the arguments of each call."""

    def register(kind):
        def recipe():
            arguments = [x if isinstance(x, tuple) else (x,) for x in calls()]
            return Sample(torch.jit.script(kind().eval()), [Call(*x) for x in arguments], **facts)

        name = "".join("_" + x.lower() if x.isupper() else x for x in kind.__name__)
        RECIPES[name[1:]] = recipe
        return kind

    return register


def rows(*lengths, shifts=(0, 2, -2, 0, 1, -1)):
    return lambda: [torch.randn(n, 3) + shift for n, shift in zip(lengths, shifts)]


STEPS = rows(2, 2, 2, 2, 2, 2)
LENGTHS = rows(4, 7, 2, 1)


@recorded(STEPS)
class Oscillator(nn.Module):
    """Plain numbers as state, and a buffer that only one side of a branch writes to."""

    def __init__(self):
        super().__init__()
        self.phase, self.hits, self.is_odd = 0.25, 0, False
        self.register_buffer("peaks", torch.zeros(4, 3))
        self.register_buffer("average", torch.ones(3))

    def forward(self, x):
        self.phase = (self.phase + 0.37) % 1.0
        self.is_odd = not self.is_odd
        before = self.average
        self.average = 0.5 * before + x[0]
        if bool(x.sum() > 0):
            self.peaks[self.hits % 4] = x[1]
            self.hits += 1
        return self.peaks * self.phase, before if self.is_odd else -before


@recorded(STEPS)
class LazyMemory(nn.Module):
    hidden: Optional[Tuple[Tensor, Tensor]]

    def __init__(self):
        super().__init__()
        self.cell, self.hidden = nn.LSTM(3, 2), None

    def forward(self, x):
        y, self.hidden = self.cell(x[None], self.hidden)
        return y


@recorded(LENGTHS)
class GrowingCache(nn.Module):
    def __init__(self):
        super().__init__()
        self.keys = torch.zeros(0, 3)

    def forward(self, x):
        self.keys = torch.cat([self.keys, x])
        return (x @ self.keys.t()).softmax(1) @ self.keys


@recorded(STEPS)
class Window(nn.Module):
    frames: List[Tensor]

    def __init__(self):
        super().__init__()
        self.frames = []

    def forward(self, x):
        self.frames.append(x)
        if len(self.frames) > 3:
            self.frames.pop(0)
        return torch.stack(self.frames).mean(0)


@recorded(rows(2, 2, 3, 3, 2))
class ResetOnNewBatch(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.memory = nn.GRUCell(3, 2), torch.zeros(0)

    def forward(self, x):
        if self.memory.size(0) != x.size(0):
            self.memory = x.new_zeros(x.size(0), 2)
        self.memory = self.cell(x, self.memory)
        return self.memory


@recorded(rows(3, 3, 3, 9, 6))
class EarlyExits(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(2))

    def forward(self, x):
        if float(x.mean()) > 1.5:
            return {"y": x[:1], "scale": torch.tensor([1.0, 2.0])}
        for layer in self.layers:
            x = layer(x) if x.size(0) > 5 or bool(x.mean() < -1) else x.sin()
        return {"y": x, "scale": x[0, :2]}


@recorded(LENGTHS)
class OptionalMask(nn.Module):
    def forward(self, x):
        mask: Optional[Tensor] = None
        if bool(x.mean() > 1):
            mask = x > 2
        x = x * 2
        return x if mask is None else x.masked_fill(mask, 0.0)


@recorded(rows(8, 5, 11))
class PaddedToAMultiple(nn.Module):
    def forward(self, x):
        missing = -x.size(0) % 4
        if missing > 0:
            x = torch.cat([x, x.new_zeros(missing, 3)])
        x = x.flip(0).cumsum(0)
        return x[:-missing] if missing > 0 else x


@recorded(rows(3, 0, 1))
class SmallSizes(nn.Module):
    def forward(self, x):
        if x.size(0) == 0:
            return torch.ones(3)
        return x[0] if x.size(0) == 1 else x.std(0)


@recorded(LENGTHS)
class FilledRows(nn.Module):
    """Nested loops that write into a tensor, one of them backwards."""

    def forward(self, x):
        sums = torch.zeros_like(x)
        for i in range(x.size(0) - 1, -1, -1):
            for j in range(i + 1):
                sums[i] += x[j] * (j + 1)
        return sums


@recorded(LENGTHS)
class ChosenRows(nn.Module):
    def forward(self, x):
        kept, places = [x[0][None]], [0]
        for i in range(x.size(0)):
            if bool(x[i, 0] < 0):
                continue
            kept.append(x[i][None] * 2)
            places.append(i)
        return torch.cat(kept), torch.tensor(places)


@recorded(LENGTHS)
class UnboundSteps(nn.Module):
    def forward(self, x):
        steps, total, sums = x.unbind(0), x.new_zeros(3), []
        for i in range(len(steps)):
            total = (total + steps[i]).tanh()
            sums += [total]
        return torch.stack(sums, 1)


@recorded(rows(6, 9, 3))
class Suppression(nn.Module):
    def forward(self, x):
        order, kept = x[:, 0].argsort(), torch.jit.annotate(List[Tensor], [])
        while order.numel() > 0:
            kept.append(order[0])
            order = order[(x[order, 1] - x[order[0], 1]).abs() > 0.7]
        return torch.stack(kept)


@recorded(lambda: [torch.tensor([[x]]) for x in (1, 3, 4)])
class Decoder(nn.Module):
    """It reads all that it has made so far."""

    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(6, 4), nn.Linear(4, 6)

    def forward(self, tokens):
        while tokens.size(1) < 7:
            word = (self.head(self.words(tokens).sum(1)) * 5).sin().argmax(1, keepdim=True)
            tokens = torch.cat([tokens, word], 1)
            if int(word) == 2:
                break
        return tokens


def atoms(count):
    return {"places": torch.randn(count, 3), "pairs": torch.triu_indices(count, count, 1)}


@recorded(lambda: [atoms(4), atoms(6)], grad=True)
class NearForces(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = nn.Sequential(nn.Linear(1, 4), nn.SiLU(), nn.Linear(4, 1))

    def forward(self, data: Dict[str, Tensor]):
        places = data["places"].detach().requires_grad_()
        lengths = (places[data["pairs"][0]] - places[data["pairs"][1]]).norm(2, 1)
        with torch.no_grad():
            scale = lengths.mean()
        energy = self.energy(lengths[lengths < 3].unsqueeze(1) / scale).sum()
        slope = torch.autograd.grad([energy], [places])[0]
        assert slope is not None
        return energy, -slope


@recorded(lambda: [(torch.randn(max(x), len(x), 3), torch.tensor(x)) for x in ([2, 4], [5, 1, 3])])
class PackedBothWays(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.LSTM(3, 2, num_layers=2, bidirectional=True)

    def forward(self, x, lengths):
        y, (hidden, cell) = self.layer(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return rnn.pad_packed_sequence(y)[0], hidden, cell


@recorded(lambda: [torch.randn(2, n) for n in (40, 55)])
class Spectra(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(10))

    def forward(self, x):
        frames = torch.stft(x, 12, 5, 10, self.window, return_complex=True)
        quieter = (frames / (frames.abs() + 1)).to(torch.complex128)
        sound = torch.istft(quieter.to(torch.complex64), 12, 5, 10, self.window, length=x.size(1))
        squares = sound[:, :4].reshape(2, 2, 2) + 3 * torch.eye(2, device=x.device)
        return sound, torch.fft.irfft(torch.fft.rfft(x) * 2, x.size(1)), squares.inverse()


@recorded(LENGTHS)
class Integers(nn.Module):
    def forward(self, x):
        offset = int(x[0, 0] * 10) - 20
        diagonal = x.new_zeros(4, 4)
        diagonal.as_strided([3], [5], 1).copy_(x[0])
        return x.clamp(0, 0.5) + offset // 3 + offset % 4, diagonal


main(RECIPES)
