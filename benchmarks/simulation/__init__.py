"""Drives the real engine, dispatcher and journal through seeded schedules of faults.

`setup` draws a sweep, `world` plays its hosts and trials, `driver` its driver, `schedule` its
faults and its user, and `truth` checks what the engine does against what really happened.
"""
