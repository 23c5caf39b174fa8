# @package _global_
mode: torch_trainer
