"""Speech tasks on a pretrained wav2vec2 encoder: `frozen` trains a head, `finetune` everything."""
