root: ${oc.env:PROJECT_ROOT}
output: ${hydra:runtime.output_dir}
work: ${hydra:runtime.cwd}
optimizer_name: ${hydra:runtime.choices.optimizer}
stamp: ${now:%H-%M-%S-%f}
