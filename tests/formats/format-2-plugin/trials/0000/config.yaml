decay:
  rate: 0.75
x: 2
offset: 1.0
