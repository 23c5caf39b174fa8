"""The published lists of names: which way a metric is better, and which keys are lengths."""

import re
from functools import lru_cache

from sweep.config.settings import Direction

LOWER = [
    "loss",
    "err",
    "error",
    "cost",
    "regret",
    "mse",
    "rmse",
    "rmsle",
    "mae",
    "mape",
    "smape",
    "nll",
    "xent",
    "ce",
    "bce",
    "logloss",
    "mlogloss",
    "ppl",
    "perplexity",
    "bpc",
    "bpb",
    "wer",
    "cer",
    "eer",
    "der",
    "fid",
    "lpips",
    "ece",
    "brier",
    "crps",
]
HIGHER = [
    "acc",
    "accuracy",
    "bacc",
    "f1",
    "fbeta",
    "fscore",
    "auc",
    "auroc",
    "auprc",
    "aucpr",
    "rocauc",
    "prauc",
    "ap",
    "map",
    "precision",
    "recall",
    "top",
    "iou",
    "miou",
    "jaccard",
    "dice",
    "bleu",
    "sacrebleu",
    "rouge",
    "rougel",
    "rougelsum",
    "chrf",
    "meteor",
    "r2",
    "pearson",
    "pearsonr",
    "spearman",
    "spearmanr",
    "corr",
    "correlation",
    "mcc",
    "kappa",
    "reward",
    "rew",
    "return",
    "success",
    "psnr",
    "ssim",
    "ndcg",
    "mrr",
    "hit",
    "hits",
    "throughput",
]
COSTS = [
    "latency",
    "time",
    "seconds",
    "ms",
    "memory",
    "parameters",
    "params",
    "flops",
]  # also minimised
# Words that may turn a name's meaning round, so that the list does not know it.
UNSURE = [
    "neg",
    "negative",
    "minus",
    "inv",
    "inverse",
    "gain",
    "drop",
    "gap",
    "delta",
    "reduction",
    "improvement",
]

COUNTERS = frozenset({"epoch", "fold", "step"})  # metrics that say where a report was made
POSITIONS = ("fold", "epoch", "step", "epochs", "steps")  # groups of a pattern that are no score

_SCIKIT_SCORER = re.compile(r"neg_(log_loss|brier|(root_)?me(di)?an_\w*(error|deviance))")
_LENGTH = re.compile(
    r"((n|num|max|total|train|training|boost)_?)*"
    r"(epochs?|steps|iters?|iterations|rounds?|updates|estimators|episodes|timesteps)"
)
_WILDCARD = re.compile(r"\\[SdwD]|(?<!\\)\.[*+]|\[\^?[^]]*\]")
_ESCAPE = r"\\.|\?P<\w+>"


def is_length(key: str) -> bool:
    return bool(_LENGTH.fullmatch(key.rpartition(".")[2].lower()))


@lru_cache(4096)
def listed_direction(name: str) -> Direction | None:
    """Look a metric's name up. A loss or an error of anything is minimised, as `dice_loss` is."""
    words = _words(name)
    if _SCIKIT_SCORER.search(name):
        return "max"
    if words.intersection(UNSURE):
        return None
    if words.intersection(LOWER):
        return "min"
    higher, cost = bool(words.intersection(HIGHER)), bool(words.intersection(COSTS))
    return None if higher == cost else "max" if higher else "min"


def is_held_out(name: str) -> bool:
    return bool(re.search("(?i)val|dev|test", name))


def is_quality(name: str) -> bool:
    return bool(_words(name).intersection(LOWER + HIGHER))


def pattern_name(pattern: str) -> str:
    """Give the words of a pattern that stand by its first group, which is the score."""
    position = rf"\?P<(?:{'|'.join(POSITIONS)})>"
    group = re.search(rf"(?<!\\)\((?!\?[^P]|{position})(\?P<(\w+)>)?", pattern)
    if not group:
        return ""
    before = reversed(_WILDCARD.split(pattern[: group.start()]))
    after = _WILDCARD.split(pattern[group.end() :].partition(")")[2])[0]
    texts = [re.sub(_ESCAPE, " ", text) for text in before]
    nearest = next((text for text in texts if re.search("[A-Za-z]", text)), None)
    return f"{nearest or re.sub(_ESCAPE, ' ', after)} {group[2] or ''}".strip()


def _words(name: str) -> set[str]:
    """Split at punctuation and at capitals, and give each word with and without its digits."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    words = re.findall(r"[a-z]+\d*", f"{name} {spaced}".lower())
    return {*words, *(word.rstrip("0123456789") for word in words)}
