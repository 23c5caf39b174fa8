name: wandb
project: null      # null: $WANDB_PROJECT, or else "sweep"
entity: null       # null: $WANDB_ENTITY, or else your default
mode: null         # online | offline; null: $WANDB_MODE, or else online
dir: null          # null: trackers/wandb in the sweep's folder
wait: 30           # seconds that the sweep's end waits for the tracker
