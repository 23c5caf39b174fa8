"""One small training in each library's own way. None of them knows that it is swept.

Each has dropout and shuffles. Its `val/loss` is best after the second of its epochs, and shows any
change in its weights.
"""

import torch
from torch.utils.data import DataLoader

import sweep
from support import tasks
from support.fake_gpu import fake_gpus

CURVE = (3, 1, 2, 4)
DATA = [{"x": torch.tensor([i / 8]), "labels": torch.tensor([i / 4])} for i in range(8)]


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = torch.nn.Sequential(
            torch.nn.Linear(1, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1)
        )

    def forward(self, x, labels):
        out = self.body(x)
        return {"loss": (out - labels).square().mean(), "logits": out}


def weight(tensors):
    return sum(tensor.double().sum().item() for tensor in tensors)


def begin_epoch(cfg, epoch):
    tasks.note(cfg, "epoch", epoch=epoch + 1)
    if act := cfg.acts.get(f"{sweep.current_trial().number}:{epoch + 1}"):
        getattr(tasks, act)(cfg)


def score(cfg, epoch, model, ranks):
    total = weight(model.parameters())
    device = next(model.parameters()).device.type
    tasks.note(cfg, "scored", epoch=epoch + 1, weight=total, ranks=ranks, device=device)
    return 10 * cfg.x + CURVE[epoch] + total / 100


def lightning(cfg):
    import pytorch_lightning as pl

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def on_train_epoch_start(self):
            begin_epoch(cfg, self.current_epoch)

        def training_step(self, batch):
            return self.net(**batch)["loss"]

        def on_train_epoch_end(self):
            self.log("val/loss", score(cfg, self.current_epoch, self, self.trainer.world_size))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.01)

    trainer = pl.Trainer(max_epochs=len(CURVE), logger=False)
    trainer.fit(Module(), DataLoader(DATA, 2, shuffle=True))


def transformers(cfg, **more):
    import transformers as hf

    class Epochs(hf.TrainerCallback):
        def on_epoch_begin(self, args, state, control, **_):
            begin_epoch(cfg, round(state.epoch))

    def metrics(_):
        epoch = max(round(trainer.state.epoch or 0) - 1, 0)
        return {"score": score(cfg, epoch, trainer.model, trainer.args.world_size)}

    options = {"eval_strategy": "epoch", "save_strategy": "no", "report_to": "none"} | more
    arguments = hf.TrainingArguments(
        "shared",
        num_train_epochs=len(CURVE),
        per_device_train_batch_size=2,
        learning_rate=0.01,
        **options | dict(cfg.get("training", {})),
    )
    trainer = hf.Trainer(
        Net(),
        arguments,
        train_dataset=DATA,
        eval_dataset=DATA,
        compute_metrics=metrics,
        callbacks=[Epochs()],
    )
    if cfg.get("patience"):
        trainer.add_callback(hf.EarlyStoppingCallback(cfg.patience))
    trainer.train()
    if after := cfg.get("after"):
        return AFTER[after](cfg, trainer)


def evaluate_and_predict(cfg, trainer):
    trainer.evaluate()
    trainer.predict(DATA)


def save(cfg, trainer):
    trainer.save_model()
    tasks.note(cfg, "saved", to=trainer.args.output_dir)


AFTER = {
    "returns": lambda cfg, trainer: trainer.evaluate()["eval_score"],
    "returns_other": lambda cfg, trainer: 1.5 - cfg.x,
    "reports": lambda cfg, trainer: sweep.report({"eval_score": 1.5 - cfg.x}),
    "evaluates": evaluate_and_predict,
    "saves": save,
    "dies": lambda cfg, trainer: tasks.killed_once(cfg),
}


def _own_loop(cfg, model, optimizer, loader, backward, log, ranks):
    for epoch in range(len(CURVE)):
        begin_epoch(cfg, epoch)
        for batch in loader:
            optimizer.zero_grad()
            backward(loss := model(**batch)["loss"])
            optimizer.step()
            log({"train/loss": loss.item()}, step=epoch)
        log({"val/loss": score(cfg, epoch, model, ranks)}, step=epoch)


def accelerate(cfg):
    from accelerate import Accelerator

    accelerator, model = Accelerator(), Net()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    parts = accelerator.prepare(model, optimizer, DataLoader(DATA, 2, shuffle=True))
    _own_loop(cfg, *parts, accelerator.backward, accelerator.log, accelerator.num_processes)
    accelerator.end_training()


def fabric(cfg):
    from lightning_fabric import Fabric

    fabric, model = Fabric(accelerator="auto"), Net()
    fabric.launch()
    parts = fabric.setup(model, torch.optim.Adam(model.parameters(), 0.01))
    loader = fabric.setup_dataloaders(DataLoader(DATA, 2, shuffle=True))
    _own_loop(cfg, *parts, loader, fabric.backward, fabric.log_dict, fabric.world_size)


def on_a_played_gpu(cfg):
    sweep.current_trial().device = "cuda:0"
    with fake_gpus():
        globals()[cfg.library](cfg)
