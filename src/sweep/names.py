"""Guesses what a metric or a key is from its name. A guess may warn or spare, and never stop."""

import re

from sweep.config.settings import Direction

_LOWER = re.compile(
    r"(loss|err|error|neg|negative|minus|miss|wer|cer|eer|r?mse|mae|nll|ppl|perplexity|gap|drop)\d*"
)
_HIGHER = re.compile(
    r"(b?acc|accuracy|f1|fbeta|fscore|auc|auroc|auprc|rocauc|prauc|(sacre)?bleu|rouge(l|lsum)?|chrf"
    r"|meteor|m?iou|jaccard|dice|m?ap|precision|recall|top\d|r2|pearsonr?|spearmanr?|corr|correlation"
    r"|mcc|kappa|reward|psnr|ssim|ndcg|mrr|hits?)\d*"
)
_LENGTH = re.compile(
    r"((n|num|max|total|train|training|boost)_?)*"
    r"(epochs?|steps|iters?|iterations|rounds?|updates|estimators|episodes|timesteps)"
)


def is_length(key: str) -> bool:
    return bool(_LENGTH.fullmatch(key.rpartition(".")[2].lower()))


def is_batch_size(key: str) -> bool:
    return bool(re.search(r"(?i)(batch_?size|(^|[._])(bs|batch))$", key))


def likely_direction(name: str) -> Direction | None:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    words = re.findall(r"[a-z]+\d*", f"{name} {spaced}".lower())
    if any(map(_LOWER.fullmatch, words)):
        return "min"
    return "max" if any(map(_HIGHER.fullmatch, words)) else None
