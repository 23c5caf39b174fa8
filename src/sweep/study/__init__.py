"""The sweep's question and its answer: the objective, the points, and their ranking."""
