name: tensorboard
dir: null          # null: trackers/tensorboard in the sweep's folder
wait: 30           # seconds that the sweep's end waits for the tracker
