"""Classifies short reviews with `transformers.Trainer`. It knows nothing of sweeps."""

import random
from typing import Any

import transformers
from omegaconf import DictConfig
from tokenizers import Tokenizer, models, pre_tokenizers

_THINGS = ("plot", "acting", "music", "ending", "pace", "script")
_WORDS = {1: ("good", "fresh", "moving", "clever"), 0: ("dull", "weak", "tired", "clumsy")}


def reviews(count: int, seed: int) -> list[tuple[str, int]]:
    """Make up reviews with their labels. What follows `but` decides, and `not` turns it round."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        clauses = []
        for _ in range(2):
            praise, negated = rng.randrange(2), rng.random() < 0.3
            word = f"{'not ' * negated}{rng.choice(_WORDS[praise])}"
            clauses.append(f"the {rng.choice(_THINGS)} is {word}")
        rows.append((" but ".join(clauses), praise ^ negated))
    return rows


def build(cfg: DictConfig, texts: list[str]) -> tuple[Any, Any]:
    """Load a pretrained tokenizer and model, or make small ones from nothing."""
    if name := cfg.pretrained:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=2)
        return transformers.AutoTokenizer.from_pretrained(name), model
    words = ["[PAD]", "[UNK]", *sorted({word for text in texts for word in text.split()})]
    splitter = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "[UNK]"))
    splitter.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="[PAD]")
    config = transformers.BertConfig(vocab_size=len(words), num_attention_heads=4, **cfg.model)
    return tokenizer, transformers.BertForSequenceClassification(config)


def accuracy(outputs: Any) -> dict[str, float]:
    return {"accuracy": (outputs.predictions.argmax(-1) == outputs.label_ids).mean()}


def fit(cfg: DictConfig) -> None:
    train, validation = reviews(cfg.reviews, seed=0), reviews(cfg.reviews // 4, seed=1)
    tokenizer, model = build(cfg, [text for text, _ in train])

    def encoded(rows: list[tuple[str, int]]) -> Any:
        return [{**tokenizer(text), "label": label} for text, label in rows]

    transformers.Trainer(
        model,
        transformers.TrainingArguments(**cfg.training),
        data_collator=transformers.DataCollatorWithPadding(tokenizer),
        train_dataset=encoded(train),
        eval_dataset=encoded(validation),
        compute_metrics=accuracy,
    ).train()
