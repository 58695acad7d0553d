"""Makes samples/old.pb: a small network, trained to tell the direction of a line."""

import recorder
import torch
from torch import nn

SIDE = 8


class LineClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 4, 3, padding=1)
        self.norm = nn.BatchNorm2d(4)
        self.fc = nn.Linear(4 * (SIDE // 2) ** 2, 2)

    def forward(self, image):
        features = nn.functional.max_pool2d(torch.relu(self.norm(self.conv(image))), 2)
        return self.fc(features.view(features.size(0), -1))


def lines(count):
    """Noisy images with one line each, and their labels: 0 for horizontal, 1 for vertical."""
    images = 0.2 * torch.randn(count, 1, SIDE, SIDE)
    labels = torch.arange(count) % 2
    for image, vertical in zip(images, labels):
        (image[0].t() if vertical else image[0])[int(torch.randint(SIDE, (1,)))] += 1
    return images, labels


def trained():
    model = LineClassifier()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(200):
        images, labels = lines(32)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    traced = torch.jit.trace(model.eval(), lines(1)[0])
    calls = [recorder.Call(lines(count)[0]) for count in (1, 6)]
    return recorder.Sample(traced, calls, suffix=".pb", traced=True)


if __name__ == "__main__":
    recorder.main({"old": trained}, per_release=False)
