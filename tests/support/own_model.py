"""The `my_model.py` that the manual asks its reader to bring."""

MY_MODEL = """
import pytorch_lightning as pl
from torch.utils.data import DataLoader
from sweep.experiments.quickstart import Classifier as Net, spirals

class Data(pl.LightningDataModule):
    def __init__(self, batch_size):
        super().__init__()
        self.loader = DataLoader(spirals(64, 0), batch_size)
    def train_dataloader(self):
        return self.loader
    def val_dataloader(self):
        return self.loader
"""
