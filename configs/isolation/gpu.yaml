# @package _global_
isolation: gpu
