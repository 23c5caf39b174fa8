# @package _global_
task: line.fit
searcher: {_target_: ladder.Ladder, rise: 0.25}
pruner: none
lr: 0.1
space:
  lr: interval(0, 0.2)
sweep: {trials: 3, concurrency: 1, keep_best: 1}
