program: logged.py
method: grid
metric: {name: loss, goal: minimize}
parameters:
  x: {values: [0, 1]}
