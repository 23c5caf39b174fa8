"""State that a callback of any library may keep on the model's device."""

import copy

import torch


class Average:
    """A moving average of a layer, with a view of its weight and a count that stays on the CPU."""

    def start(self, layer):
        self.shadow = copy.deepcopy(layer).requires_grad_(False)
        self.flat = self.shadow.weight.view(-1)
        self.count = torch.zeros(1)

    def update(self, layer):
        self.flat.lerp_(layer.weight.detach().view(-1), 0.1)
        self.count += 1

    def result(self):
        return self.shadow.weight.tolist(), self.shadow.weight.device.type, self.count.device.type
