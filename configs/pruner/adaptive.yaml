name: adaptive
