# @package _global_
isolation: shared
