defaults:
  - decay: fast
  - _self_
x: 0
offset: ${half:${x}}
