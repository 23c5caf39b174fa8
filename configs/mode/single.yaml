# @package _global_
mode: single
