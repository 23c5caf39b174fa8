"""Makes an unchanged `transformers.Trainer` report, checkpoint and resume."""
