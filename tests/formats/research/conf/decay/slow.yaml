rate: 0.75
