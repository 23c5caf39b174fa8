# @package _global_
isolation: spread
