# @package _global_
isolation: node
