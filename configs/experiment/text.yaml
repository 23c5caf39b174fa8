# @package _global_
task: sweep.experiments.text.fit  # builds a transformers.Trainer, and calls train()
reviews: 1024
pretrained: null  # or a model to fine-tune, such as distilbert/distilbert-base-uncased
model: {hidden_size: 64, intermediate_size: 128, num_hidden_layers: 2}  # if there is none
training:  # TrainingArguments
  output_dir: ${hydra:runtime.output_dir}/trainer
  eval_strategy: epoch  # each evaluation is a report
  save_strategy: "no"  # the sweep keeps the checkpoints that it needs
  report_to: none
  num_train_epochs: 9
  per_device_eval_batch_size: 128
  learning_rate: 3e-4
  per_device_train_batch_size: 32
  weight_decay: 0.01
sweep:
  metric: eval_loss
  direction: min
  trials: 12
space:
  training.learning_rate: tag(log, interval(1e-5, 1e-2))
  training.per_device_train_batch_size: choice(16, 32, 64)
  training.weight_decay: interval(0, 0.3)
