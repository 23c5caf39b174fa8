decay:
  rate: 0.5
x: 2
offset: 1.0
