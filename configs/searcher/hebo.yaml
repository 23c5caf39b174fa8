name: hebo
