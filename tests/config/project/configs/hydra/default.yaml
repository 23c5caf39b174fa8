sweep:
  dir: ${paths.root}/logs/${now:%H-%M-%S-%f}
job:
  env_set:
    SET_BY_HYDRA: regression
