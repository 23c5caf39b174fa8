"""Small tasks for forecast.py, each written in another way. As a script, it is one more."""

import argparse
import pickle
import tempfile
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score, train_test_split

import sweep


def digits():
    images, labels = load_digits(return_X_y=True)
    return train_test_split((images / 16).astype("float32"), labels, random_state=0)


def perceptron(cfg):
    """Reports with a checkpoint and no progress, so its length is guessed from `epochs`."""
    from sklearn.metrics import log_loss
    from sklearn.neural_network import MLPClassifier

    x, held_x, y, held_y = digits()
    model = MLPClassifier([cfg.width] * 2, batch_size=cfg.batch, learning_rate_init=cfg.lr)
    for _ in range(cfg.epochs):
        model.partial_fit(x, y, classes=range(10))
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model").write_bytes(pickle.dumps(model))
            sweep.report({"val/loss": log_loss(held_y, model.predict_proba(held_x))}, folder)


def forest(cfg):
    """Only returns its score."""
    from sklearn.ensemble import RandomForestClassifier

    x, _, y, _ = digits()
    model = RandomForestClassifier(cfg.trees, max_depth=cfg.depth, max_features=cfg.features)
    return 1 - cross_val_score(model, x, y, cv=3).mean()


def convolutions(cfg):
    """Leaves its reports and checkpoints to Lightning."""
    import lightning
    import torch
    from torch import nn

    class Net(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            wide = nn.Conv2d(cfg.width, cfg.width, 3, padding=1)
            first, last = nn.Conv2d(1, cfg.width, 3, padding=1), nn.Linear(64 * cfg.width, 10)
            self.net = nn.Sequential(first, nn.ReLU(), wide, nn.ReLU(), nn.Flatten(), last)

        def training_step(self, batch):
            return nn.functional.cross_entropy(self.net(batch[0].view(-1, 1, 8, 8)), batch[1])

        def validation_step(self, batch):
            self.log("val/loss", self.training_step(batch))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), cfg.lr)

    x, held_x, y, held_y = map(torch.tensor, digits())
    sets = torch.utils.data.TensorDataset(x, y), torch.utils.data.TensorDataset(held_x, held_y)
    loaders = [torch.utils.data.DataLoader(each, cfg.batch) for each in sets]
    lightning.Trainer(max_epochs=cfg.rounds, logger=False).fit(Net(), *loaders)


def recurrent(cfg):
    """A plain loop that gives its progress, and can be paused."""
    import torch

    x, held_x, y, held_y = map(torch.tensor, digits())
    net = torch.nn.ModuleList([torch.nn.GRU(8, cfg.width), torch.nn.Linear(cfg.width, 10)])
    optimizer, trial = torch.optim.Adam(net.parameters(), cfg.lr), sweep.current_trial()
    if trial.checkpoint:
        for part, state in zip((net, optimizer), torch.load(trial.checkpoint / "pt"), strict=True):
            part.load_state_dict(state)

    def loss(images, labels):
        rows, _ = net[0](images.view(-1, 8, 8).transpose(0, 1))
        return torch.nn.functional.cross_entropy(net[1](rows[-1]), labels)

    for done in range(trial.step + 1, cfg.rounds + 1):
        for batch in zip(x.split(cfg.batch), y.split(cfg.batch), strict=True):
            optimizer.zero_grad()
            loss(*batch).backward()
            optimizer.step()
        with tempfile.TemporaryDirectory() as folder:
            torch.save([net.state_dict(), optimizer.state_dict()], Path(folder, "pt"))
            sweep.report({"val/loss": loss(held_x, held_y).item()}, folder, done / cfg.rounds)


def boosting():
    """Prints its scores, and tells nothing of its length."""
    from sklearn.ensemble import GradientBoostingClassifier

    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float)
    parser.add_argument("--depth", type=int)
    args = parser.parse_args()
    x, held_x, y, held_y = digits()
    model = GradientBoostingClassifier(learning_rate=args.lr, max_depth=args.depth, warm_start=True)
    for trees in range(2, 26, 2):
        model.set_params(n_estimators=trees).fit(x, y)
        print("error", 1 - model.score(held_x, held_y))


if __name__ == "__main__":
    boosting()
