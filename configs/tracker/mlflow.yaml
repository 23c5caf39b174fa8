name: mlflow
uri: null          # null: $MLFLOW_TRACKING_URI, or else an SQLite file in `dir`
experiment: null   # null: the name of the sweep's folder
dir: null          # null: trackers/mlflow in the sweep's folder
wait: 30           # seconds that the sweep's end waits for the tracker
