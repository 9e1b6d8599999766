"""unittest and absltest: following a run, and running cases in workers as they would."""
